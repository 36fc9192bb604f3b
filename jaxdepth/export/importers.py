"""The published checkpoints of Monodepth2 and MonoViT."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

import jaxdepth
from jaxdepth.config.schema import typed
from jaxdepth.data.samples import Size
from jaxdepth.models.arrays import arrays_of
from jaxdepth.models.encoders import mpvit
from jaxdepth.models.published import Renames, match, read_pth
from jaxdepth.storage.formats import FORMAT_VERSION
from jaxdepth.system.errors import InputError

LICENCES = {
    "monodepth2": "Monodepth2's weights are Niantic's, for non-commercial use only.",
    "monovit": "MonoViT's weights keep their authors' terms, and MPViT's: GPLv3, or commercial.",
}
_SETTINGS = "height|width|use_stereo"


class _Layout(NamedTuple):
    renames: Renames
    unused: str


_RESNET = _Layout(
    (
        (r"^stem\.(conv|norm)", r"\g<1>1"),
        *((rf"^stages\.{n}", f"layer{n + 1}") for n in range(4)),
        *((rf"units\.{n}\.(conv|norm)", rf"\g<1>{n + 1}") for n in range(2)),
        *((r"shortcut\.conv", "downsample.0"), (r"shortcut\.norm", "downsample.1")),
        *(("norm", "bn"), ("^", "encoder.")),
    ),
    rf"encoder\.fc\.(weight|bias)|{_SETTINGS}",
)
_MONODEPTH2 = _Layout(
    (
        *((rf"^reduce\.{n}", f"decoder.{8 - 2 * n}.conv.conv") for n in range(5)),
        *((rf"^merge\.{n}", f"decoder.{9 - 2 * n}.conv.conv") for n in range(5)),
        (r"^heads\.(\d)", r"decoder.1\1.conv"),
    ),
    "",
)
_MPVIT = _Layout(mpvit.RENAMES, f"{mpvit.UNUSED}|{_SETTINGS}")
_MONOVIT = _Layout(
    (
        *((r"\.conv\.", ".conv_se."), (r"\.squeeze\.", ".fc.0."), (r"\.excite\.", ".fc.2.")),
        *((rf"^adapters\.{n}", f"convs.f{n + 1}") for n in range(4)),
        *((r"(f\d)\.fc", r"\1.ca.fc"), (r"(_Conv_\d)", r"\1.conv.conv")),
        *(("downsample", "downsample.conv"), (r"^heads\.(\d)", r"convs.dispconv\1.conv")),
    ),
    r"decoder\.\d+\..*|convs\.X_0[0-3]_Conv_0\.conv\.conv\.(weight|bias)",
)
_POSE = _Layout(((r"^convs", "net"), (r"^head", "net.3")), "")


class Imported(NamedTuple):
    record: dict[str, Any]
    arrays: dict[str, np.ndarray]
    stereo: bool


def import_published(kind: str, folder: Path, size: Size | None = None) -> Imported:
    """`kind` also names the recipe. The pose network comes along if its files are there."""
    if not (folder / "depth.pth").is_file():
        raise InputError(f"{folder} holds no depth.pth. Give the folder of an unpacked model.")
    encoder_file = decoder_file = folder / "depth.pth"
    decoder = read_pth(decoder_file)
    if kind == "monovit" and any(re.match(r"(module\.)?encoder\.", key) for key in decoder):
        both = {key.removeprefix("module."): value for key, value in decoder.items()}
        encoder = {k.removeprefix("encoder."): v for k, v in both.items() if k[:8] != "decoder."}
        decoder = {k.removeprefix("decoder."): v for k, v in both.items() if k[:8] == "decoder."}
    else:
        encoder = read_pth(encoder_file := folder / "encoder.pth")

    config = _settings(kind, encoder, size, encoder_file)
    like = arrays_of(nnx.eval_shape(lambda: typed(config).objective.networks(nnx.Rngs(0))))
    # The published pose head is a convolution with twelve outputs, of which six are used.
    like["pose.head.kernel"] = jax.ShapeDtypeStruct((1, 1, 256, 12), np.float32)  # type: ignore[assignment]
    like["pose.head.bias"] = jax.ShapeDtypeStruct((12,), np.float32)  # type: ignore[assignment]
    arrays: dict[str, np.ndarray] = {}

    def take(prefix: str, tensors: dict[str, Any], layout: _Layout, file: Path) -> None:
        part = {k.removeprefix(prefix): like.pop(k) for k in list(like) if k.startswith(prefix)}
        arrays.update({prefix + k: v for k, v in match(tensors, part, *layout, str(file)).items()})

    layouts = (_RESNET, _MONODEPTH2) if kind == "monodepth2" else (_MPVIT, _MONOVIT)
    take("depth.encoder.", encoder, layouts[0], encoder_file)
    take("depth.decoder.", decoder, layouts[1], decoder_file)
    if (folder / "pose_encoder.pth").exists() or (folder / "pose.pth").exists():
        for prefix, name, layout in (
            ("pose.encoder.", "pose_encoder.pth", _RESNET),
            ("pose.", "pose.pth", _POSE),
        ):
            take(prefix, read_pth(folder / name), layout, folder / name)
        arrays["pose.head.kernel"] = arrays["pose.head.kernel"][0, 0, :, :6]
        arrays["pose.head.bias"] = arrays["pose.head.bias"][:6]
    record = {
        "format_version": FORMAT_VERSION,
        "settings": config.to_dict(),
        "kind": "scale",
        "metric": False,
        "licence": LICENCES[kind],
        "versions": {"jaxdepth": jaxdepth.__version__},
    }
    return Imported(record, arrays, bool(encoder.get("use_stereo")))


def _settings(kind: str, encoder: dict[str, Any], size: Size | None, file: Path) -> ConfigDict:
    config = jaxdepth.recipe(kind, ["encoder.weights=random", "pose.weights=random"])
    if not size and not {"height", "width"} <= encoder.keys():
        raise InputError(f"{file} does not name its input size. Add --size HEIGHT WIDTH.")
    config.height, config.width = size or (int(encoder["height"]), int(encoder["width"]))
    widest = np.shape(encoder.get("mhca_stages.3.aggregate.bn.bias", ()))
    for name, (widths, _, _) in mpvit.SIZES.items():
        if kind == "monovit" and widest == widths[-1:]:
            config.encoder.name = f"mpvit_{name}"
    return config
