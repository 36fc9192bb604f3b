"""Reading pretrained tensors from a file, a folder or the Hugging Face hub."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxdepth.models.arrays import Tensors
from jaxdepth.models.published import read_pth
from jaxdepth.runtime.errors import InputError, explain
from jaxdepth.runtime.hub import NotServed, hub_file, read_json
from jaxdepth.runtime.locations import in_bucket, location

_WEIGHTS = "model.safetensors"
_CONFIG = "config.json"


def read_weights(source: str) -> Tensors:
    """Read the float32 tensors of a PyTorch file, a safetensors file, a folder or a hub name."""
    path = location(source)
    if _is_pytorch_file(path):
        return {key: np.asarray(value) for key, value in read_pth(path).items()}
    if _is_hub_name(path):
        path = _download(source, _WEIGHTS)
    file = path / _WEIGHTS if path.is_dir() else path
    try:
        if in_bucket(file):
            tensors = safetensors.numpy.load(file.read_bytes())
        else:
            tensors = safetensors.numpy.load_file(file)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot read safetensors weights from {file}: {explain(error)}"
        ) from error
    return {key: tensor.astype(np.float32, copy=False) for key, tensor in tensors.items()}


def read_config(source: str) -> dict[str, Any] | None:
    """Read the config.json of a folder or of a hub's model. A lone file of weights has none."""
    path = location(source)
    if _is_pytorch_file(path):
        return None
    file = _download(source, _CONFIG) if _is_hub_name(path) else path / _CONFIG
    return read_json(file) if file.is_file() else None


def _is_pytorch_file(path: Path) -> bool:
    return path.suffix.lower() in (".pth", ".pt")


def _is_hub_name(path: Path) -> bool:
    return not (path.exists() or in_bucket(path))


def _download(name: str, file: str) -> Path:
    """Return the hub cache's copy of one file of a model."""
    try:
        return hub_file(name, file)
    except NotServed as error:
        raise InputError(
            f"Cannot get the weights '{name}': there is no such path, and {error} Set the "
            "`weights` key to a folder that holds model.safetensors, or to `random` for none."
        ) from error
