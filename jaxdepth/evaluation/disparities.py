"""Predictions that another tool saved."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxdepth.data.samples import Labelled, Samples
from jaxdepth.formats.labels import resize_nearest
from jaxdepth.runtime.errors import InputError, explain


def read_disparities(file: Path, count: int) -> Float[np.ndarray, "n h w"]:
    """Maps an .npy file of inverse depth for `count` frames. A channel axis of one is dropped."""
    try:
        maps: np.ndarray = np.lib.format.open_memmap(file, mode="r")
    except (OSError, ValueError) as error:
        cause = explain(error)
        raise InputError(f"Cannot read {file} as one array saved by numpy.save: {cause}") from error
    if maps.ndim == 4 and 1 in (maps.shape[1], maps.shape[3]):
        maps = maps.squeeze(1 if maps.shape[1] == 1 else 3)
    if maps.ndim != 3 or len(maps) != count or maps.dtype.kind not in "fiu" or not maps.size:
        raise InputError(
            f"{file} holds {maps.dtype} of shape {maps.shape}. The split has {count} frames, so "
            f"it must hold numbers of shape ({count}, height, width), in the split's order."
        )
    return maps


def looks_like_depth(maps: Float[np.ndarray, "n h w"], frames: Samples[Labelled]) -> bool:
    """Whether, in a few frames, the maps are higher where the labels are farther."""
    agreements = []
    for place in range(0, len(frames), len(frames) // 8 + 1):
        label = frames[place].depth
        values, depths = resize_nearest(maps[place], label.shape)[label > 0], label[label > 0]
        if depths.size:
            agreements.append(np.sign((values - np.median(values)) * (depths - np.median(depths))))
    return bool(agreements) and np.mean(np.concatenate(agreements)) > 0.3
