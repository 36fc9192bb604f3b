"""Depth Anything in the layout of `transformers`: a folder of two JSON files and the weights."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax import nnx

from jaxdepth.models import published
from jaxdepth.models.arrays import arrays_of, under
from jaxdepth.models.depth import DepthNetwork
from jaxdepth.models.encoders import dinov2_files
from jaxdepth.models.encoders.dinov2_files import PATCH, SIZES, Architecture, require
from jaxdepth.models.weights import read_weights
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.hub import read_json
from jaxdepth.storage.formats import FORMAT_VERSION
from jaxdepth.training.config.defaults import completed
from jaxdepth.training.config.schema import network_settings

FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
NOTE, NOTE_VERSION = "jaxdepth", 1  # what config.json cannot otherwise say, such as the cameras
MODEL = {"patch_size": PATCH, "reassemble_factors": [4, 2, 1, 0.5], "head_in_index": -1}
PROCESSOR = {
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
    "do_normalize": True,
    "do_rescale": True,
    "do_resize": True,
    "do_pad": False,
}
RENAMES = (
    (r"^reassemble", "neck.reassemble_stage.layers"),
    (r"^convs", "neck.convs"),
    (r"^fusions", "neck.fusion_stage.layers"),
    (r"^conv(\d)", r"head.conv\1"),
)
UNUSED = "neck.fusion_stage.layers.0.residual_layer1"
_APACHE = "Depth Anything V2 Small is under Apache-2.0. Its metric versions probably are too."
_NON_COMMERCIAL = (
    "This model has the size of Depth Anything V2 {}, whose weights are for non-commercial use "
    "only (CC-BY-NC-4.0). The licence of its metric versions is unsettled: take it to be the same."
)


def is_transformers(path: Path) -> bool:
    return (path / "config.json").is_file() and "model_type" in read_json(path / "config.json")


def read_folder_record(folder: Path) -> dict[str, Any]:
    """The record that the same model would have in a file of ours."""
    config = read_json(file := folder / "config.json")
    if (kind := config.get("model_type")) != "depth_anything":
        raise InputError(
            f"{folder} holds a model of type {kind}, and only depth_anything is "
            "read. An encoder's folder goes in encoder.weights."
        )
    note = dict(config.get(NOTE, {}))
    if note.pop("format_version", 1) > NOTE_VERSION:
        raise InputError(f"A later jaxdepth wrote {file}. Upgrade jaxdepth.")
    try:
        settings = _networks(config, str(file)) | _input(folder / "preprocessor_config.json")
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"The JSON files of {folder} lack or misstate a key: {error!r}."
        ) from error
    size = settings["encoder"]["name"].removeprefix("dinov2_")
    record = {
        "format_version": FORMAT_VERSION,
        "settings": completed(settings).to_dict(),
        "kind": "affine" if settings["decoder"]["relative"] else "metric",
        "licence": _APACHE if size == "small" else _NON_COMMERCIAL.format(size.title()),
    } | note
    if "non-commercial" in record["licence"]:
        warnings.warn(record["licence"], stacklevel=1)
    return record | {"metric": record["kind"] == "metric"}


def _networks(config: Mapping[str, Any], source: str) -> dict[str, Any]:
    require(config, MODEL, source)
    backbone = config["backbone_config"]
    if len(backbone["out_indices"]) != 4:
        raise InputError(f"{source} must name four out_indices, not {backbone['out_indices']}.")
    found = Architecture.of_config(backbone, source)
    size = next((name for name, each in SIZES.items() if each.width == found.width), "small")
    # Metric files of July 2024 spell that key without its last word.
    metric = "metric" in (config.get("depth_estimation_type"), config.get("depth_estimation"))
    max_depth = float(config.get("max_depth") or 1) if metric else 0.0
    return {
        "objective": "regression",
        "encoder": {
            "name": f"dinov2_{size}",
            "architecture": "" if found == SIZES[size] else str(found),
        },
        "decoder": {
            "name": "dpt",
            "relative": not metric,
            "max_depth": max_depth,
            "initial_depth": max_depth / 2 or 3.0,
            "neck": ",".join(map(str, config.get("neck_hidden_sizes", (48, 96, 192, 384)))),
            "fusion": config.get("fusion_hidden_size", 64),
            "head": config.get("head_hidden_size", 32),
        },
    }


def _input(file: Path) -> dict[str, Any]:
    """A folder that `model.save_pretrained` wrote has no such file, and gets the published one."""
    processor: dict[str, Any] = read_json(file) if file.is_file() else {"keep_aspect_ratio": True}
    require(processor, PROCESSOR, str(file))
    size = processor.get("size", {"height": 518, "width": 518})
    sides = {side: PATCH * round(size[side] / PATCH) for side in ("height", "width")}
    return sides | {"keep_shape": processor.get("keep_aspect_ratio", False)}


def read_folder_arrays(folder: Path) -> dict[str, Any]:
    """Of the depth network. An unknown, missing or mis-shaped tensor is named by its own key."""
    settings = network_settings(read_folder_record(folder)["settings"]).without_download()
    like = arrays_of(nnx.eval_shape(lambda: DepthNetwork(settings, nnx.Rngs(0))))
    tensors, source = read_weights(str(folder)), str(folder / "model.safetensors")
    backbone = {key: tensors.pop(key) for key in list(tensors) if key.startswith("backbone.")}
    encoder = dinov2_files.convert(backbone, under("encoder", like), source, "backbone.")
    like = under("decoder", like)
    decoder: dict[str, np.ndarray] = {
        k: np.zeros(like.pop(k).shape, np.float32) for k in ("log_gain", "level") if k in like
    }
    unused = rf"{UNUSED}\.convolution[12]\.(weight|bias)"
    decoder |= published.match(tensors, like, RENAMES, unused, source)
    parts = {"encoder": encoder, "decoder": decoder}
    return {f"{part}.{name}": x for part, arrays in parts.items() for name, x in arrays.items()}
