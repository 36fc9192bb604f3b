"""Reading PyTorch checkpoints, and matching their tensors to our arrays by name."""

import argparse
import collections
import pickle
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxdepth.models.arrays import check_shapes
from jaxdepth.runtime.errors import InputError

# (pattern, replacement), applied in order to one of our names to give its published key. The key
# of an array that stacks several tensors has a `{}` for each leading axis.
Renames = Sequence[tuple[str, str]]
_MOST_CLASSES = 30
_LEAVES: Renames = (
    (r"[._](kernel|scale)$", ".weight"),
    (r"_bias$", ".bias"),
    (r"\.mean$", ".running_mean"),
    (r"\.variance$", ".running_var"),
)


def read_pth(file: Path, inside: str = "") -> dict[str, Any]:
    """A state dictionary, with its tensors as float32 arrays. No code in the file is run.

    With `inside`, it is that entry of a trainer's checkpoint, whose other objects are passed over.
    """
    try:
        import torch
    except ImportError as error:
        raise InputError(f"Reading {file} needs PyTorch: pip install 'torch>=2.10'") from error
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < (2, 10):
        raise InputError(
            f"Reading {file} needs PyTorch 2.10 or later, and this is {torch.__version__}, whose "
            "restricted loader can be made to run code. Run: pip install 'torch>=2.10'"
        )
    if not file.is_file():
        raise InputError(f"{file} does not exist.")
    try:
        stored = _restricted_load(file, lenient=bool(inside))
        stored = stored.get(inside, stored)
        stored = stored.get("model", stored)  # MPViT's ImageNet files
        return {
            key: value.detach().float().numpy() if isinstance(value, torch.Tensor) else value
            for key, value in stored.items()
        }
    except Exception as error:  # a damaged pickle raises nearly any kind
        raise InputError(
            f"{file} is damaged, or holds more than tensors and plain values, which is not safe to "
            f"load ({type(error).__name__})."
        ) from error


def _restricted_load(file: Path, lenient: bool) -> Any:
    """If `lenient`, each class that the file names becomes an empty dictionary, uncalled."""
    import torch

    def stand_in() -> type:
        return type("StandIn", (), {"__new__": lambda *_, **__: collections.OrderedDict()})

    allowed: list[Any] = [argparse.Namespace]  # MPViT saves its flags
    while True:
        try:
            with torch.serialization.safe_globals(allowed), file.open("rb") as stream:
                return torch.load(stream, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            named = re.search(r"Unsupported global: GLOBAL ([\w.]+)", str(error))
            if not (lenient and named and len(allowed) < _MOST_CLASSES):
                raise
            allowed.append((stand_in(), named[1]))


def match(
    tensors: Mapping[str, Any], like: Mapping[str, Any], renames: Renames, unused: str, source: str
) -> dict[str, np.ndarray]:
    """Arrays with the names and shapes of `like`. Keys that match `unused` are passed over.

    A missing, extra or mis-shaped tensor is reported under its published key.
    """
    keys: dict[str, list[str]] = {}
    expected: dict[str, jax.ShapeDtypeStruct] = {}
    for name, array in like.items():
        key = _published_key(name, renames)
        stacked = key.count("{}")
        keys[name] = [key.format(*index) for index in np.ndindex(array.shape[:stacked])]
        shape = _published_shape(array.shape[stacked:])
        expected |= dict.fromkeys(keys[name], jax.ShapeDtypeStruct(shape, np.float32))
    ignored = re.compile(rf"{unused}|.*\.num_batches_tracked")
    found = {k: np.asarray(v) for k, v in tensors.items() if not ignored.fullmatch(k)}
    check_shapes(found, expected, source)

    def ours(tensor: np.ndarray) -> np.ndarray:
        return tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T

    return {
        name: np.stack([ours(found[key]) for key in keys[name]]).reshape(array.shape)
        for name, array in like.items()
    }


def publish(arrays: Mapping[str, Any], renames: Renames) -> dict[str, np.ndarray]:
    """The reverse of `match`, for convolutions and their biases."""
    return {
        _published_key(name, renames): np.transpose(
            array, (3, 2, 0, 1) if array.ndim == 4 else None
        )
        for name, array in arrays.items()
    }


def _published_key(name: str, renames: Renames) -> str:
    for pattern, replacement in (*_LEAVES, *renames):
        name = re.sub(pattern, replacement, name)
    return name


def _published_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) == 3:  # a depthwise kernel
        return (shape[2], 1, *shape[:2])
    return (shape[3], shape[2], *shape[:2]) if len(shape) == 4 else shape[::-1]
