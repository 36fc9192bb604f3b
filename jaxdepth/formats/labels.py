"""Checking and resizing depth labels."""

import numpy as np
from jaxtyping import Float, Shaped

from jaxdepth.data.samples import Labelled
from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.errors import InputError

_PLAUSIBLE = (0.02, 400.0)  # metres, for the median of a frame, unless the depth cap says otherwise
_SKY = 1e9  # renderers give the background a huge depth, such as 1e10
DENSE = 0.5  # a label with values in a smaller share of its pixels is a set of points


def checked(frame: Labelled, source: str, cap: float, hint: str = "") -> Labelled:
    """The frame with float32 depth and 0 in every hole. Raises if it cannot be what it claims."""
    if frame.image.ndim != 3 or frame.image.shape[2] != 3 or frame.image.dtype != np.uint8:
        raise InputError(
            f"{source}: the image is {frame.image.dtype} {frame.image.shape}, not 8-bit RGB."
        )
    (height, width), (rows, columns) = frame.image.shape[:2], frame.depth.shape
    if abs(rows - columns * height / width) > max(0.01 * rows, 0.5):
        raise InputError(
            f"{source}: the image has shape {frame.image.shape[:2]} and its depth label "
            f"{frame.depth.shape}. They must show the same view, so their proportions must agree."
        )
    with np.errstate(over="ignore"):
        depth = frame.depth.astype(np.float32)
    depth = np.where((depth > 0) & (depth < np.inf), depth, np.float32(0))
    values = depth[depth > 0]
    if not values.size or not (values := values[values < _SKY][:: values.size // 4096 + 1]).size:
        return frame._replace(depth=depth)
    median = np.median(values)
    if not min(_PLAUSIBLE[0], cap / 200) < median < max(_PLAUSIBLE[1], cap):
        guess = "millimetres read as metres" if median > 1 else "metres read as millimetres"
        raise InputError(
            f"{source}: the median depth is {median:.4g} m, which is implausible. Check the unit: "
            f"are these {guess}? {hint}".strip()
        )
    return frame._replace(depth=depth)


def resize_label(depth: Float[np.ndarray, "H W"], size: Size) -> Float[np.ndarray, "h w"]:
    """Never blends, which would invent depths at edges and around holes.

    A dense label is sampled. Of a sparse one every point lands, and the nearest wins a pixel.
    """
    if np.count_nonzero(depth) >= DENSE * depth.size:
        return resize_nearest(depth, size)
    points = np.where(depth > 0, depth, np.inf)
    for axis, (old, new) in enumerate(zip(depth.shape, size, strict=True)):
        if new < old:
            cells = (2 * np.arange(old) + 1) * new // (2 * old)
            points = np.minimum.reduceat(points, np.searchsorted(cells, np.arange(new)), axis)
    return resize_nearest(np.where(points < np.inf, points, 0), size)


def resize_nearest(values: Shaped[np.ndarray, "H W"], size: Size) -> Shaped[np.ndarray, "h w"]:
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(values.shape, size, strict=True)
    )
    return values[rows][:, columns]
