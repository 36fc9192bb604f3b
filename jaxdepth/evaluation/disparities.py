"""Predictions that another tool saved."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxdepth.errors import InputError


def read_disparities(file: Path, count: int) -> Float[np.ndarray, "n h w"]:
    """Maps an .npy file of inverse depth for `count` frames. A channel axis of one is dropped."""
    try:
        maps: np.ndarray = np.lib.format.open_memmap(file, mode="r")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file} as one array saved by numpy.save: {error}") from error
    if maps.ndim == 4 and 1 in (maps.shape[1], maps.shape[3]):
        maps = maps.squeeze(1 if maps.shape[1] == 1 else 3)
    if maps.ndim != 3 or len(maps) != count or maps.dtype.kind not in "fiu" or not maps.size:
        raise InputError(
            f"{file} holds {maps.dtype} of shape {maps.shape}. The split has {count} frames, so "
            f"it must hold numbers of shape ({count}, height, width), in the split's order."
        )
    return maps
