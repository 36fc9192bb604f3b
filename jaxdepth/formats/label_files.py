"""Read the numbers in a depth file, in each format that labels come in."""

import contextlib
import io
import math
import re
import zlib
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from jaxtyping import Shaped, UInt16
from PIL import ImageOps

from jaxdepth.formats import images
from jaxdepth.runtime.errors import InputError, explain

SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".npy", ".npz", ".pfm", ".exr")
_PFM_HEADER = re.compile(rb"(P[Ff])\s+(\d+)\s+(\d+)\s+(\S+)\s")
_DEPTH_NAME = re.compile(r"(^|\.)(z|depths?|depth_?map)$", re.IGNORECASE)


def read_stored(path: Path) -> Shaped[np.ndarray, "h w"]:
    """Return the numbers in a file of one channel, in their stored type and unit."""
    read = _READERS.get(path.suffix.lower(), _read_picture)
    try:
        values = read(path)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, RuntimeError, BadZipFile, zlib.error) as error:
        cause = explain(error) if getattr(error, "errno", None) else "it is damaged. Restore it."
        raise InputError(f"Cannot read the depth file {path}: {cause}") from error
    is_float_colour = values.ndim == 3 and values.dtype.kind == "f" and values.shape[2] in (3, 4)
    if is_float_colour and np.array_equal(values[..., :2], values[..., 1:3], equal_nan=True):
        values = values[..., 0]  # renderers write the same depth to R, G and B
    values = np.squeeze(values)
    if values.ndim != 2 or values.dtype.kind not in "buif":
        raise InputError(
            f"{path} holds {values.dtype} of shape {values.shape}, not one channel of depth. "
            "Is it a coloured preview?"
        )
    return values


def read_16_bit(path: Path) -> UInt16[np.ndarray, "h w"]:
    """Read a depth file that must hold 16-bit integers."""
    values = read_stored(path)
    refuse_8_bit(values, path)
    return values.astype(np.uint16)


def refuse_8_bit(values: Shaped[np.ndarray, "h w"], source: Path | str) -> None:
    """Raise if a depth map has only 8 bits."""
    if values.dtype.itemsize == 1:
        raise InputError(
            f"{source} is 8-bit, where 16-bit depth is due. It is a preview, or a tool converted "
            "it and lost the depth. Restore the original file."
        )


def header(path: Path) -> object:
    """Return a value that is equal for files of one type and shape, without decoding them.

    It is None for a format that has no cheap way to tell.
    """
    suffix = path.suffix.lower()
    if suffix in (".npy", ".pfm"):
        return path.stat().st_size
    if suffix in (".tif", ".tiff"):
        import tifffile

        with path.open("rb") as file, contextlib.suppress(ValueError, LookupError):
            page = tifffile.TiffFile(file).pages.first
            return page.dtype, page.shape
    if suffix not in images.SUFFIXES:
        return None
    with images.opened(path, "file") as image:
        return image.mode, image.size


def _read_picture(path: Path) -> np.ndarray:
    with images.opened(path, "depth file") as image:
        return np.asarray(ImageOps.exif_transpose(image))


def _read_numpy(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        stored = np.load(file, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return stored
        return stored[_depth_among(stored.files, path)]


def _read_tiff(path: Path) -> np.ndarray:
    import tifffile

    with path.open("rb") as file, tifffile.TiffFile(file) as stored:
        page = stored.pages.first
        if page.dtype is None or page.dtype.kind != "f" or page.dtype == np.float32:
            return _read_picture(path)  # Pillow has more codecs, but no other floats
        if page.size > images.MAX_PIXELS:
            raise images.too_large(path, None)
        try:
            return page.asarray()
        except (ValueError, KeyError, ImportError) as error:
            raise InputError(f"Cannot read the depth file {path}: {explain(error)}") from error


def _read_pfm(path: Path) -> np.ndarray:
    """Read a grey or colour PFM file. Of the scale in its header, only the sign counts.

    Pillow reads no colour PFM. OpenCV divides the values by that scale, and refuses a header with
    Windows line ends.
    """
    content = path.read_bytes()
    match = _PFM_HEADER.match(content)
    if not match:
        raise ValueError("not a PFM file")
    kind, width, height, scale = match.groups()
    shape = (int(height), int(width), 3 if kind == b"PF" else 1)
    start = len(content) - 4 * math.prod(shape)
    if start < match.end():
        raise ValueError("cut short")
    dtype = "<f4" if float(scale) < 0 else ">f4"
    bottom_up = np.frombuffer(content, dtype, offset=start).reshape(shape)
    return bottom_up[::-1]


def _read_exr(path: Path) -> np.ndarray:
    import OpenEXR

    channels = OpenEXR.File(io.BytesIO(path.read_bytes())).channels()
    return channels[_depth_among(list(channels), path)].pixels


def _depth_among(names: list[str], path: Path) -> str:
    """Return the name of the only array or channel, or of the only one called depth or Z."""
    candidates = [name for name in names if _DEPTH_NAME.search(name)] or names
    if len(candidates) != 1:
        raise InputError(f"{path} holds {', '.join(names)}. Keep one of them, or call it `depth`.")
    return candidates[0]


_READERS = {
    ".npy": _read_numpy,
    ".npz": _read_numpy,
    ".tif": _read_tiff,
    ".tiff": _read_tiff,
    ".pfm": _read_pfm,
    ".exr": _read_exr,
}
