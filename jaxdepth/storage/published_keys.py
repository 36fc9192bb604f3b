"""How the names of our arrays map to the keys of each published checkpoint."""

from typing import NamedTuple

from jaxdepth.models.encoders import lite_mono, mpvit
from jaxdepth.models.published import Renames

# The entries that Monodepth2's trainer, and those built on it, store among an encoder's tensors.
_TRAINER_ENTRIES = "height|width|use_stereo"


class Layout(NamedTuple):
    """The keys of one published network."""

    renames: Renames  # from our names
    unused: str = ""  # a pattern for the keys to ignore


def _u_net_renames(levels: int, reduce: str, merge: str, head: str) -> Renames:
    """Return the renames of a decoder with Monodepth2's parts, from a template for each part.

    In a template, `{level}` counts from the coarsest level for `reduce` and `merge`, and from the
    finest for `head`. `{place}` counts all the convolutions as they run, and then the heads.
    """
    renames = []
    for level in range(levels):
        from_coarsest = levels - 1 - level
        place = 2 * from_coarsest
        renames += [
            (rf"^reduce\.{level}", reduce.format(level=from_coarsest, place=place)),
            (rf"^merge\.{level}", merge.format(level=from_coarsest, place=place + 1)),
            (rf"^heads\.{level}", head.format(level=level, place=2 * levels + level)),
        ]
    return renames


def _numbered_u_net(levels: int) -> Layout:
    """Return the layout of a decoder that keeps all its convolutions in one list."""
    convolution = "decoder.{place}.conv.conv"
    return Layout(_u_net_renames(levels, convolution, convolution, "decoder.{place}.conv"))


RESNET = Layout(
    (
        (r"^stem\.(conv|norm)", r"\g<1>1"),
        *((rf"^stages\.{n}", f"layer{n + 1}") for n in range(4)),
        *((rf"units\.{n}\.(conv|norm)", rf"\g<1>{n + 1}") for n in range(3)),
        (r"shortcut\.conv", "downsample.0"),
        (r"shortcut\.norm", "downsample.1"),
        ("norm", "bn"),
        ("^", "encoder."),
    ),
    unused=rf"encoder\.fc\.(weight|bias)|{_TRAINER_ENTRIES}",
)
MONODEPTH2 = _numbered_u_net(5)
POSE = Layout(((r"^convs", "net"), (r"^head", "net.3")))

MPVIT = Layout(mpvit.RENAMES, unused=f"{mpvit.UNUSED}|{_TRAINER_ENTRIES}")
MONOVIT = Layout(
    (
        (r"\.conv\.", ".conv_se."),
        (r"\.squeeze\.", ".fc.0."),
        (r"\.excite\.", ".fc.2."),
        *((rf"^adapters\.{n}", f"convs.f{n + 1}") for n in range(4)),
        (r"(f\d)\.fc", r"\1.ca.fc"),
        (r"(_Conv_\d)", r"\1.conv.conv"),
        ("downsample", "downsample.conv"),
        (r"^heads\.(\d)", r"convs.dispconv\1.conv"),
    ),
    unused=r"decoder\.\d+\..*|convs\.X_0[0-3]_Conv_0\.conv\.conv\.(weight|bias)",
)
HR_DEPTH = Layout((*MONOVIT.renames, ("dispconv", "dispConvScale")), unused=r"decoder\.\d+\..*")

LITE_MONO_ENCODER = Layout(lite_mono.RENAMES, unused=_TRAINER_ENTRIES)
LITE_MONO_DECODER = _numbered_u_net(3)

SC_DEPTH = Layout(
    _u_net_renames(
        5, "upconvs0.{level}.conv.conv", "upconvs1.{level}.conv.conv", "dispconvs.{level}.conv"
    )
)

_SGDEPTH_STEP = "depth.decoder.blocks.step_{place}.conv"
SGDEPTH = Layout(
    (
        *_u_net_renames(5, _SGDEPTH_STEP, _SGDEPTH_STEP, "depth.multires.convs.{level}"),
        (r"^depth(.*step_0)", r"common\1"),  # its segmentation decoder uses this step too
    ),
    unused=r"(seg|pose|common\.encoder)\..*",
)

_PACKING_PLACES = (0, 2, 2, 3, 3)  # of the packing layer, in each stage
PACKNET = Layout(
    (
        *((rf"^stages\.{n}\.{place}", f"pack{n + 1}") for n, place in enumerate(_PACKING_PLACES)),
        *((rf"^stages\.{n}", f"conv{n + 1}") for n in range(5)),
        *((rf"^(unpack|iconv)\.{n}", rf"\g<1>{n + 1}") for n in range(5)),
        *((rf"^heads\.{n}", f"disp{n + 1}_layer.conv1") for n in range(4)),
    )
)
