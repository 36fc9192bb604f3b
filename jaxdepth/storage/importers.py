"""Published checkpoints (docs/published.md)."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

import jaxdepth
from jaxdepth.formats.sizes import Size
from jaxdepth.models.arrays import arrays_of, under
from jaxdepth.models.auxiliary.pose import PoseNetwork, PoseSettings
from jaxdepth.models.depth import DepthNetwork
from jaxdepth.models.encoders import lite_mono, mpvit
from jaxdepth.models.published import match, read_pth
from jaxdepth.runtime.errors import InputError
from jaxdepth.storage import published_keys as keys
from jaxdepth.storage.formats import FORMAT_VERSION
from jaxdepth.storage.published_keys import Layout
from jaxdepth.training.config.schema import typed

_OWN = "{}'s weights have no licence of their own, and its code is under {}."
LICENCES = {
    "monodepth2": "Monodepth2's weights are Niantic's, for non-commercial use only.",
    "monovit": "MonoViT's weights keep their authors' terms, and MPViT's: GPLv3, or commercial.",
    "hr_depth": _OWN.format("HR-Depth", "MIT"),
    "lite_mono": _OWN.format("Lite-Mono", "MIT"),
    "packnet": _OWN.format("PackNet-SfM", "MIT"),
    "sc_depth": _OWN.format("SC-Depth", "GPLv3"),
    "sc_depth_v3": _OWN.format("SC-Depth", "GPLv3"),
    "sgdepth": _OWN.format("SGDepth", "MIT"),
    "dynadepth": "DynaDepth has no licence, and its code bears Monodepth2's non-commercial one.",
}
_BASELINE = 5.4  # metres in DynaDepth's unit


class Part(NamedTuple):
    tensors: dict[str, Any]
    layout: Layout
    file: Path


class Found(NamedTuple):
    recipe: str
    encoder: Part
    decoder: Part
    settings: tuple[str, ...] = ()


class Imported(NamedTuple):
    record: dict[str, Any]
    arrays: dict[str, np.ndarray]
    stereo: bool


def import_published(kind: str, path: Path, size: Size | None = None) -> Imported:
    """Monodepth2's and MonoViT's pose network comes along, if its files are there."""
    found = _READERS[kind](path, size)
    config = jaxdepth.recipe(
        found.recipe, ["encoder.weights=random", "pose.weights=random", *found.settings]
    )
    stated = tuple(int(found.encoder.tensors.get(side, 0)) for side in ("height", "width"))
    if not (size or all(stated)) and found.encoder.file.name in ("encoder.pth", "depth.pth"):
        raise InputError(
            f"{found.encoder.file} does not name its input size. Add --size HEIGHT WIDTH."
        )
    config.height, config.width = size or (stated if all(stated) else (config.height, config.width))
    like = arrays_of(nnx.eval_shape(lambda: DepthNetwork(typed(config).network, nnx.Rngs(0))))
    arrays = {
        f"depth.{name}.{key}": array
        for name, part in (("encoder", found.encoder), ("decoder", found.decoder))
        for key, array in _matched(part, under(name, like)).items()
    }
    if kind in ("monodepth2", "monovit") and any(
        (path / f"pose{x}.pth").exists() for x in ("", "_encoder")
    ):
        arrays |= {f"pose.{key}": array for key, array in _pose(path).items()}
    # PackNet's files do not say whether velocity taught them metres. Their names do.
    metric = kind == "dynadepth" or (kind == "packnet" and "velsup" in found.encoder.file.name)
    record = {
        "format_version": FORMAT_VERSION,
        "settings": config.to_dict(),
        "kind": "metric" if metric else "scale",
        "metric": metric,
        "licence": LICENCES[kind],
        "versions": {"jaxdepth": jaxdepth.__version__},
    }
    return Imported(record, arrays, bool(found.encoder.tensors.get("use_stereo")))


def _matched(part: Part, like: dict[str, Any]) -> dict[str, np.ndarray]:
    return match(part.tensors, like, *part.layout, str(part.file))


def _pose(folder: Path) -> dict[str, np.ndarray]:
    """The published head is a convolution with twelve outputs, of which six are used."""
    like: dict[str, Any] = arrays_of(
        nnx.eval_shape(lambda: PoseNetwork(PoseSettings(weights="random"), nnx.Rngs(0)))
    )
    for name, shape in (("head.kernel", (1, 1, 256, 12)), ("head.bias", (12,))):
        like[name] = jax.ShapeDtypeStruct(shape, np.float32)
    encoder = _matched(_part(folder / "pose_encoder.pth", keys.RESNET), under("encoder", like))
    rest = {name: each for name, each in like.items() if not name.startswith("encoder.")}
    rest = _matched(_part(folder / "pose.pth", keys.POSE), rest)
    rest |= {"head.kernel": rest["head.kernel"][0, 0, :, :6], "head.bias": rest["head.bias"][:6]}
    return rest | {f"encoder.{name}": array for name, array in encoder.items()}


def _part(file: Path, layout: Layout) -> Part:
    return Part(read_pth(file), layout, file)


def _two_files(recipe: str, folder: Path, encoder: Layout, decoder: Layout) -> Found:
    if not (folder / "depth.pth").is_file():
        raise InputError(f"{folder} holds no depth.pth. Give the folder of an unpacked model.")
    return Found(
        recipe, _part(folder / "encoder.pth", encoder), _part(folder / "depth.pth", decoder)
    )


def _one_file(path: Path, pattern: str) -> Path:
    files = sorted(path.glob(pattern)) if path.is_dir() else [path]
    if len(files) != 1:
        raise InputError(f"{path} holds {len(files)} files named {pattern}. Name one file.")
    return files[0]


def _inside(prefix: str, part: Part) -> Part:
    """Keys keep their prefix, so that a wrong one is named as the file has it."""
    tensors = {key: each for key, each in part.tensors.items() if key.startswith(prefix)}
    layout = Layout(
        (*part.layout.renames, ("^", prefix)), f"{re.escape(prefix)}({part.layout.unused})"
    )
    return Part(tensors, layout, part.file)


def _monovit(folder: Path, size: Size | None) -> Found:
    if (file := folder / "depth.pth").is_file() and not (folder / "encoder.pth").exists():
        both = {key.removeprefix("module."): each for key, each in read_pth(file).items()}
        encoder = {k.removeprefix("encoder."): v for k, v in both.items() if k[:8] != "decoder."}
        found = Found(
            "monovit",
            Part(encoder, keys.MPVIT, file),
            Part(under("decoder", both), keys.MONOVIT, file),
        )
    else:
        found = _two_files("monovit", folder, keys.MPVIT, keys.MONOVIT)
    widest = np.shape(found.encoder.tensors.get("mhca_stages.3.aggregate.bn.bias", ()))
    names = [name for name, (widths, _, _) in mpvit.SIZES.items() if widest == widths[-1:]]
    return found._replace(settings=tuple(f"encoder.name=mpvit_{name}" for name in names))


def _lite_mono(folder: Path, size: Size | None) -> Found:
    """Shapes tell its width and depth, and only its input size tells its dilations."""
    found = _two_files("lite_mono", folder, keys.LITE_MONO_ENCODER, keys.LITE_MONO_DECODER)
    tensors = lite_mono.flat_temperatures(found.encoder.tensors)
    first, long = len(tensors.get("stages.0.0.gamma", ())), "stages.2.9.gamma" in tensors
    name = {32: "_tiny", 64: "_8m"}.get(first, "" if long else "_small")
    if name != "_8m" and (size[0] if size else tensors.get("height")) == 320:
        name += "_1024"
    encoder = found.encoder._replace(tensors=tensors)
    return found._replace(encoder=encoder, settings=(f"encoder.name=lite_mono{name}",))


def _resnet(found: Found) -> Found:
    deep = any(key.endswith("layer1.0.conv3.weight") for key in found.encoder.tensors)
    return found._replace(settings=(*found.settings, f"encoder.name=resnet{50 if deep else 18}"))


def _dynadepth(folder: Path, size: Size | None) -> Found:
    depths = {"min_depth": 0.1, "max_depth": 100, "initial_depth": 1 / 5.005}
    settings = tuple(f"decoder.{key}={_BASELINE * value}" for key, value in depths.items())
    return _resnet(
        _two_files("monodepth2", folder, keys.RESNET, keys.MONODEPTH2)._replace(settings=settings)
    )


def _sc_depth(path: Path, size: Size | None) -> Found:
    tensors = read_pth(file := _one_file(path, "*.ckpt"), "state_dict")
    encoder = _inside("depth_net.encoder.", Part(tensors, keys.RESNET, file))
    return _resnet(
        Found(
            "sc_depth", encoder, _inside("depth_net.decoder.", Part(tensors, keys.SC_DEPTH, file))
        )
    )


def _sgdepth(path: Path, size: Size | None) -> Found:
    tensors = read_pth(file := _one_file(path, "model.pth"))
    encoder = _inside("common.encoder.", Part(tensors, keys.RESNET, file))
    return Found(
        "monodepth2",
        encoder,
        Part(tensors, keys.SGDEPTH, file),
        ("encoder.name=resnet18_by_channel",),
    )


def _packnet(path: Path, size: Size | None) -> Found:
    stored, halves = read_pth(file := _one_file(path, "*.ckpt"), "state_dict"), ({}, {})  # type: ignore[var-annotated]
    for key, tensor in stored.items():
        is_3d = np.ndim(tensor) == 5 and tensor.shape[1] == 1
        half = halves[bool(re.search(r"\.(unpack|iconv|disp)\d", key))]
        plain = re.sub(r"conv3\.0\.(weight|bias)$", r"conv3.\1", key)  # if built with dropout
        half[plain] = tensor[:, 0] if is_3d else tensor
    encoder, decoder = (
        _inside("model.depth_net.", Part(half, keys.PACKNET, file)) for half in halves
    )
    return Found(
        "packnet", encoder, decoder, ("height=384", "width=1280") if "_HR_" in file.name else ()
    )


_READERS: dict[str, Callable[[Path, Size | None], Found]] = {
    "monodepth2": lambda at, _: _resnet(_two_files("monodepth2", at, keys.RESNET, keys.MONODEPTH2)),
    "monovit": _monovit,
    "hr_depth": lambda at, _: _two_files("hr_depth", at, keys.RESNET, keys.HR_DEPTH),
    "lite_mono": _lite_mono,
    "packnet": _packnet,
    "sc_depth": _sc_depth,
    "sc_depth_v3": _sc_depth,
    "sgdepth": _sgdepth,
    "dynadepth": _dynadepth,
}
