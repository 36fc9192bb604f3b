"""Reading, checking and resizing depth labels."""

from pathlib import Path

import numpy as np
from jaxtyping import Shaped, UInt16
from PIL import Image, ImageOps

from jaxdepth.data.images import SUFFIXES
from jaxdepth.data.samples import Labelled, Size
from jaxdepth.errors import InputError

UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_PLAUSIBLE = (0.02, 400.0)  # metres, for the median of a frame


def read_stored(path: Path) -> Shaped[np.ndarray, "h w"]:
    """The numbers in a one-channel image or a `.npy` file, in their stored type."""
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".npy":
                values = np.load(file, allow_pickle=False)
            else:
                values = np.asarray(ImageOps.exif_transpose(Image.open(file)))
    except (OSError, ValueError, EOFError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the depth file {path}: {error}") from error
    if (values := np.squeeze(values)).ndim != 2 or values.dtype.kind not in "buif":
        raise InputError(
            f"{path} holds {values.dtype} of shape {values.shape}, not one channel of depth. "
            "Is it a coloured preview?"
        )
    return values


def header(path: Path) -> object:
    """What tells a file's type and shape without decoding it."""
    if path.suffix.lower() not in SUFFIXES:
        return path.stat().st_size if path.suffix.lower() == ".npy" else None
    with path.open("rb") as file, Image.open(file) as image:
        return image.mode, image.size


def refuse_8_bit(values: Shaped[np.ndarray, "h w"], source: Path | str) -> None:
    if values.dtype.itemsize == 1:
        raise InputError(
            f"{source} is 8-bit, where 16-bit depth is due. It is a preview, or a tool converted "
            "it and lost the depth. Restore the original file."
        )


def read_16_bit(path: Path) -> UInt16[np.ndarray, "h w"]:
    refuse_8_bit(values := read_stored(path), path)
    return values.astype(np.uint16)


def metres_per_step(unit: str) -> float:
    """The value of a `unit=` option: a name, or a number of metres."""
    try:
        scale = UNITS[unit] if unit in UNITS else float(unit)
    except ValueError:
        scale = 0
    if not 0 < scale < np.inf:
        raise InputError(f"unit must be m, cm, mm or the metres in one step, not '{unit}'.")
    return scale


def checked(frame: Labelled, source: str) -> Labelled:
    """The frame with float32 depth and 0 in every hole. Raises if it cannot be what it claims."""
    if frame.image.ndim != 3 or frame.image.shape[2] != 3 or frame.image.dtype != np.uint8:
        raise InputError(
            f"{source}: the image is {frame.image.dtype} {frame.image.shape}, not 8-bit RGB."
        )
    if frame.image.shape[:2] != frame.depth.shape:
        raise InputError(
            f"{source}: the image has shape {frame.image.shape[:2]} and its depth label "
            f"{frame.depth.shape}. They must be registered to each other, at one size."
        )
    depth = frame.depth.astype(np.float32)
    depth = np.where((depth > 0) & (depth < np.inf), depth, np.float32(0))
    sparse = depth[::4, ::4]
    if (
        sparse.any()
        and not _PLAUSIBLE[0] < (median := np.median(sparse[sparse > 0])) < _PLAUSIBLE[1]
    ):
        guess = "millimetres read as metres" if median > 1 else "metres read as millimetres"
        raise InputError(
            f"{source}: the median depth is {median:.4g} m, which is implausible. Check the unit: "
            f"are these {guess}?"
        )
    return frame._replace(depth=depth)


def resize_label(depth: Shaped[np.ndarray, "H W"], size: Size) -> Shaped[np.ndarray, "h w"]:
    """Takes the nearest label. Blending would invent depths at edges and around holes."""
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(depth.shape, size, strict=True)
    )
    return depth[rows][:, columns]
