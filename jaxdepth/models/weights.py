"""Pretrained tensors, from a file, a folder or the Hugging Face hub."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxdepth.models.published import read_pth
from jaxdepth.system.errors import InputError, explain
from jaxdepth.system.hub import NotServed, hub_file, read_json


def read_weights(source: str) -> dict[str, np.ndarray]:
    path = Path(source).expanduser()
    if path.suffix.lower() in (".pth", ".pt"):
        return {key: np.asarray(value) for key, value in read_pth(path).items()}
    if not path.exists():
        path = _fetch(source, "model.safetensors")
    file = path / "model.safetensors" if path.is_dir() else path
    try:
        tensors = safetensors.numpy.load_file(file)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot read safetensors weights from {file}: {explain(error)}"
        ) from error
    return {name: tensor.astype(np.float32, copy=False) for name, tensor in tensors.items()}


def read_config(source: str) -> dict[str, Any] | None:
    """The `config.json` of a folder or of a hub's model. A lone file of weights has none."""
    path = Path(source).expanduser()
    if path.suffix.lower() in (".pth", ".pt"):
        return None
    file = path / "config.json" if path.exists() else _fetch(source, "config.json")
    return read_json(file) if file.is_file() else None


def _fetch(name: str, file: str) -> Path:
    try:
        return hub_file(name, file)
    except NotServed as error:
        raise InputError(
            f"Cannot get the weights '{name}': there is no such path, and {error} Set the "
            "`weights` key to a folder that holds model.safetensors, or to `random` for none."
        ) from error
