"""A model as one safetensors file: its arrays by name, and its record in the header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxdepth.errors import InputError
from jaxdepth.formats import parse_record

FILE = "model.safetensors"  # the name inside a folder
_KEY = "jaxdepth"


def write_model(path: Path, record: Mapping[str, Any], arrays: Mapping[str, Any]) -> Path:
    """Writes the file in one move, and returns it. `path` may be a folder that exists."""
    file = path / FILE if path.is_dir() else path
    tensors = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f"{file.name}.tmp")
    try:
        draft.write_bytes(safetensors.numpy.save(tensors, {_KEY: json.dumps(record)}))
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    return file


def read_model_record(file: Path) -> dict[str, Any]:
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            text = (stored.metadata() or {})[_KEY]
    except (safetensors.SafetensorError, KeyError) as error:
        raise InputError(
            f"{file} is damaged, or is not a jaxdepth model ({error!r}). A published PyTorch "
            "checkpoint needs `jaxdepth import` first."
        ) from error
    return parse_record(text, file)
