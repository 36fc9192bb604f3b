"""Pretrained tensors, from a file, a folder or the Hugging Face hub."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxdepth.models.published import read_pth
from jaxdepth.runtime.errors import InputError, explain
from jaxdepth.runtime.hub import NotServed, hub_file, read_json
from jaxdepth.runtime.locations import in_bucket, location


def read_weights(source: str) -> dict[str, np.ndarray]:
    path = location(source)
    if path.suffix.lower() in (".pth", ".pt"):
        return {key: np.asarray(value) for key, value in read_pth(path).items()}
    if not (path.exists() or in_bucket(path)):
        path = _fetch(source, "model.safetensors")
    file = path / "model.safetensors" if path.is_dir() else path
    try:
        if in_bucket(file):
            tensors = safetensors.numpy.load(file.read_bytes())
        else:
            tensors = safetensors.numpy.load_file(file)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot read safetensors weights from {file}: {explain(error)}"
        ) from error
    return {name: tensor.astype(np.float32, copy=False) for name, tensor in tensors.items()}


def read_config(source: str) -> dict[str, Any] | None:
    """The `config.json` of a folder or of a hub's model. A lone file of weights has none."""
    path = location(source)
    if path.suffix.lower() in (".pth", ".pt"):
        return None
    stored = path.exists() or in_bucket(path)
    file = path / "config.json" if stored else _fetch(source, "config.json")
    return read_json(file) if file.is_file() else None


def _fetch(name: str, file: str) -> Path:
    try:
        return hub_file(name, file)
    except NotServed as error:
        raise InputError(
            f"Cannot get the weights '{name}': there is no such path, and {error} Set the "
            "`weights` key to a folder that holds model.safetensors, or to `random` for none."
        ) from error
