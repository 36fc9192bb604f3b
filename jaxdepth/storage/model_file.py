"""A model as one safetensors file: its arrays by name, and its record in the header."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxdepth.models.spec import ModelSpec
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.writing import protect, whole_file
from jaxdepth.storage.formats import parse_record, record_of

FILE = "model.safetensors"  # the name inside a folder
_HEADER_KEY = "jaxdepth"


def model_file(path: Path, overwrite: bool = False) -> Path:
    """Return the file to write for `path`, which may be a folder that exists.

    Inside a folder, a file that jaxdepth did not write is replaced only with `overwrite`.
    """
    if not path.is_dir():
        return path
    if not overwrite:
        protect([path / FILE], lambda file: bool(read_model_record(file)))
    return path / FILE


def serialise(spec: ModelSpec, arrays: Mapping[str, Any]) -> bytes:
    """Return the bytes of a model file. The depth network's array names begin with `depth.`."""
    tensors = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(tensors, {_HEADER_KEY: json.dumps(record_of(spec))})


def write_model(file: Path, spec: ModelSpec, arrays: Mapping[str, Any]) -> Path:
    """Write a model file, whole or not at all, and return its path."""
    with whole_file(file) as draft:
        draft.write_bytes(serialise(spec, arrays))
    return file


def read_model_record(file: Path) -> dict[str, Any]:
    """Read the record in a model file's header, in the current format."""
    try:
        with safetensors.safe_open(file, "numpy") as stored:
            text = (stored.metadata() or {})[_HEADER_KEY]
    except (safetensors.SafetensorError, KeyError) as error:
        raise InputError(
            f"{file} is damaged, or is not a jaxdepth model. A published PyTorch "
            "checkpoint needs `jaxdepth import` first."
        ) from error
    return parse_record(text, file)
