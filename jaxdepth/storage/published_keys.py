"""From our arrays' names to the keys of published checkpoints."""

from typing import NamedTuple

from jaxdepth.models.encoders import lite_mono, mpvit
from jaxdepth.models.published import Renames

_SETTINGS = "height|width|use_stereo"


class Layout(NamedTuple):
    renames: Renames
    unused: str


RESNET = Layout(
    (
        (r"^stem\.(conv|norm)", r"\g<1>1"),
        *((rf"^stages\.{n}", f"layer{n + 1}") for n in range(4)),
        *((rf"units\.{n}\.(conv|norm)", rf"\g<1>{n + 1}") for n in range(3)),
        *((r"shortcut\.conv", "downsample.0"), (r"shortcut\.norm", "downsample.1")),
        *(("norm", "bn"), ("^", "encoder.")),
    ),
    rf"encoder\.fc\.(weight|bias)|{_SETTINGS}",
)
MONODEPTH2 = Layout(
    (
        *((rf"^reduce\.{n}", f"decoder.{8 - 2 * n}.conv.conv") for n in range(5)),
        *((rf"^merge\.{n}", f"decoder.{9 - 2 * n}.conv.conv") for n in range(5)),
        (r"^heads\.(\d)", r"decoder.1\1.conv"),
    ),
    "",
)
MPVIT = Layout(mpvit.RENAMES, f"{mpvit.UNUSED}|{_SETTINGS}")
MONOVIT = Layout(
    (
        *((r"\.conv\.", ".conv_se."), (r"\.squeeze\.", ".fc.0."), (r"\.excite\.", ".fc.2.")),
        *((rf"^adapters\.{n}", f"convs.f{n + 1}") for n in range(4)),
        *((r"(f\d)\.fc", r"\1.ca.fc"), (r"(_Conv_\d)", r"\1.conv.conv")),
        *(("downsample", "downsample.conv"), (r"^heads\.(\d)", r"convs.dispconv\1.conv")),
    ),
    r"decoder\.\d+\..*|convs\.X_0[0-3]_Conv_0\.conv\.conv\.(weight|bias)",
)
POSE = Layout(((r"^convs", "net"), (r"^head", "net.3")), "")


def _u_net(levels: int, reduce: str, merge: str, head: str, unused: str = "") -> Layout:
    """A pattern's {n} is its level, and {m} its place among all the convolutions."""
    renames = []
    for level in range(levels):
        n = levels - 1 - level
        renames += [(rf"^reduce\.{level}", reduce.format(n=n, m=2 * n))]
        renames += [(rf"^merge\.{level}", merge.format(n=n, m=2 * n + 1))]
        renames += [(rf"^heads\.{level}", head.format(n=level, m=2 * levels + level))]
    return Layout(renames, unused)


HR_DEPTH = Layout((*MONOVIT.renames, ("dispconv", "dispConvScale")), r"decoder\.\d+\..*")
LITE_MONO_ENCODER = Layout(lite_mono.RENAMES, _SETTINGS)
LITE_MONO_DECODER = _u_net(3, "decoder.{m}.conv.conv", "decoder.{m}.conv.conv", "decoder.{m}.conv")
SC_DEPTH = _u_net(5, "upconvs0.{n}.conv.conv", "upconvs1.{n}.conv.conv", "dispconvs.{n}.conv")
_STEP = "depth.decoder.blocks.step_{m}.conv"
SGDEPTH = Layout(
    (
        *_u_net(5, _STEP, _STEP, "depth.multires.convs.{n}").renames,
        (r"^depth(.*step_0)", r"common\1"),
    ),
    r"(seg|pose|common\.encoder)\..*",
)
_PACKS = (0, 2, 2, 3, 3)  # the place of the packing layer in each stage
PACKNET = Layout(
    (
        *((rf"^stages\.{n}\.{place}", f"pack{n + 1}") for n, place in enumerate(_PACKS)),
        *((rf"^stages\.{n}", f"conv{n + 1}") for n in range(5)),
        *((rf"^(unpack|iconv)\.{n}", rf"\g<1>{n + 1}") for n in range(5)),
        *((rf"^heads\.{n}", f"disp{n + 1}_layer.conv1") for n in range(4)),
    ),
    "",
)
