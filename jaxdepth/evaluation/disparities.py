"""Read predictions that another tool saved as inverse depth."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxdepth.data.source import Source
from jaxdepth.formats.labels import resize_nearest
from jaxdepth.runtime.errors import InputError, explain

_CHECKED_FRAMES = 8


def read_disparities(file: Path, count: int) -> Float[np.ndarray, "n h w"]:
    """Map an .npy file of inverse depth for `count` frames into memory.

    A channel axis of size one, first or last, is dropped.
    """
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


def looks_like_depth(maps: Float[np.ndarray, "n h w"], frames: Source) -> bool:
    """Return whether the maps are higher where the labels are farther, judged by a few frames."""
    agreements = []
    for index in range(0, len(frames), len(frames) // _CHECKED_FRAMES + 1):
        label = frames[index]["depth"]
        labelled = label > 0
        if labelled.any():
            values = resize_nearest(maps[index], label.shape)[labelled]
            depths = label[labelled]
            agreements.append(np.sign((values - np.median(values)) * (depths - np.median(depths))))
    return bool(agreements) and bool(np.mean(np.concatenate(agreements)) > 0.3)
