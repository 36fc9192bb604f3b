"""A model as one safetensors file: its arrays by name, and its record in the header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.writing import protect, whole_file
from jaxdepth.storage.formats import parse_record

FILE = "model.safetensors"  # the name inside a folder
_KEY = "jaxdepth"


def model_file(path: Path, overwrite: bool = False) -> Path:
    """The file to write for `path`, which may be a folder that exists."""
    if path.is_dir() and not overwrite:
        protect([path / FILE], lambda file: bool(read_model_record(file)))
    return path / FILE if path.is_dir() else path


def serialise(record: Mapping[str, Any], arrays: Mapping[str, Any]) -> bytes:
    tensors = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(tensors, {_KEY: json.dumps(record)})


def write_model(file: Path, record: Mapping[str, Any], arrays: Mapping[str, Any]) -> Path:
    with whole_file(file) as draft:
        draft.write_bytes(serialise(record, arrays))
    return file


def read_model_record(file: Path) -> dict[str, Any]:
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            text = (stored.metadata() or {})[_KEY]
    except (safetensors.SafetensorError, KeyError) as error:
        raise InputError(
            f"{file} is damaged, or is not a jaxdepth model. A published PyTorch "
            "checkpoint needs `jaxdepth import` first."
        ) from error
    return parse_record(text, file)
