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

from jaxdepth.models.arrays import Tensors, check_shapes
from jaxdepth.runtime.errors import InputError

# Pairs of a pattern and its replacement, which turn one of our names into its published key when
# applied in order. The key of an array that stacks several tensors has a `{}` for each such axis.
Renames = Sequence[tuple[str, str]]

_LEAF_RENAMES: Renames = (
    (r"[._](kernel|scale)$", ".weight"),
    (r"_bias$", ".bias"),
    (r"\.mean$", ".running_mean"),
    (r"\.variance$", ".running_var"),
)
_MAX_IGNORED_CLASSES = 30


def read_pth(file: Path, entry: str = "") -> dict[str, Any]:
    """Read a PyTorch state dictionary, with its tensors as float32 arrays. No code in it is run.

    Args:
        file: the checkpoint.
        entry: for a trainer's checkpoint, the key of the state dictionary. The trainer's other
            objects are then ignored.
    """
    torch = _import_torch(file)
    if not file.is_file():
        raise InputError(f"{file} does not exist.")
    try:
        stored = _load_without_code(torch, file, ignore_objects=bool(entry))
        stored = stored.get(entry, stored)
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


def match(
    tensors: Mapping[str, Any], like: Mapping[str, Any], renames: Renames, unused: str, source: str
) -> Tensors:
    """Return published tensors as arrays with the names and shapes of those in `like`.

    A missing, extra or mis-shaped tensor is reported under its published key.

    Args:
        tensors: by published key.
        like: our arrays, or their shapes.
        renames: from our names to the published keys.
        unused: a pattern for the keys to ignore.
        source: the file's name, for messages.
    """
    keys_by_name: dict[str, list[str]] = {}
    expected: dict[str, jax.ShapeDtypeStruct] = {}
    for name, array in like.items():
        template = _published_key(name, renames)
        stacked_axes = template.count("{}")
        keys = [template.format(*index) for index in np.ndindex(array.shape[:stacked_axes])]
        shape = _published_shape(array.shape[stacked_axes:])
        keys_by_name[name] = keys
        expected |= dict.fromkeys(keys, jax.ShapeDtypeStruct(shape, np.float32))

    ignored = re.compile(rf"{unused}|.*\.num_batches_tracked")
    used = {key: np.asarray(value) for key, value in tensors.items() if not ignored.fullmatch(key)}
    check_shapes(used, expected, source)

    arrays = {}
    for name, keys in keys_by_name.items():
        stacked = np.stack([_in_our_layout(used[key]) for key in keys])
        arrays[name] = stacked.reshape(like[name].shape)
    return arrays


def publish(arrays: Mapping[str, Any], renames: Renames) -> Tensors:
    """Return convolutions' kernels and biases under their published keys. It undoes `match`."""
    tensors = {}
    for name, array in arrays.items():
        axes = (3, 2, 0, 1) if array.ndim == 4 else None
        tensors[_published_key(name, renames)] = np.transpose(array, axes)
    return tensors


def require(config: Mapping[str, Any], fixed: Mapping[str, Any], source: str) -> None:
    """Refuse a config that differs from `fixed`: it would load, and then compute something else."""
    for key, value in fixed.items():
        if config.get(key, value) != value:
            raise InputError(f"{source} has {key} = {config[key]}. Only {value} is supported.")


def _import_torch(file: Path) -> Any:
    """Return PyTorch, if it is installed and new enough to read `file` safely."""
    try:
        import torch
    except ImportError as error:
        raise InputError(f"Reading {file} needs PyTorch: pip install 'torch>=2.10'") from error
    version = tuple(int(number) for number in re.findall(r"\d+", torch.__version__)[:2])
    if version < (2, 10):
        raise InputError(
            f"Reading {file} needs PyTorch 2.10 or later, and this is {torch.__version__}, whose "
            "restricted loader can be made to run code. Run: pip install 'torch>=2.10'"
        )
    return torch


def _load_without_code(torch: Any, file: Path, ignore_objects: bool) -> Any:
    """Load a file with PyTorch's restricted loader.

    With `ignore_objects`, each class that the file names is never imported or called, and its
    instances become empty dictionaries.
    """
    allowed: list[Any] = [argparse.Namespace]  # MPViT saves its flags
    while True:
        try:
            with torch.serialization.safe_globals(allowed), file.open("rb") as stream:
                return torch.load(stream, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            refused = re.search(r"Unsupported global: GLOBAL ([\w.]+)", str(error))
            if not (ignore_objects and refused and len(allowed) < _MAX_IGNORED_CLASSES):
                raise
            allowed.append((_stand_in_class(), refused[1]))


def _stand_in_class() -> type:
    """Return a new class, any instance of which is an empty dictionary."""
    return type("StandIn", (), {"__new__": lambda *_, **__: collections.OrderedDict()})


def _published_key(name: str, renames: Renames) -> str:
    for pattern, replacement in (*_LEAF_RENAMES, *renames):
        name = re.sub(pattern, replacement, name)
    return name


def _published_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape that PyTorch gives to one of our arrays."""
    if len(shape) == 3:  # a depthwise kernel
        height, width, channels = shape
        return channels, 1, height, width
    if len(shape) == 4:
        height, width, inputs, outputs = shape
        return outputs, inputs, height, width
    return shape[::-1]


def _in_our_layout(tensor: np.ndarray) -> np.ndarray:
    """Return a PyTorch tensor with its outputs last."""
    return tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
