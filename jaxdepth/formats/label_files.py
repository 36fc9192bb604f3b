"""The numbers in a depth file, in each format that labels come in."""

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
from jaxdepth.formats.images import MAX_PIXELS, opened, too_large
from jaxdepth.runtime.errors import InputError, explain

SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".npy", ".npz", ".pfm", ".exr")


def read_stored(path: Path) -> Shaped[np.ndarray, "h w"]:
    """The numbers in a file of one channel, in their stored type."""
    try:
        values = _READERS.get(path.suffix.lower(), _read_picture)(path)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, RuntimeError, BadZipFile, zlib.error) as error:
        cause = explain(error) if getattr(error, "errno", None) else "it is damaged. Restore it."
        raise InputError(f"Cannot read the depth file {path}: {cause}") from error
    if values.ndim == 3 and values.dtype.kind == "f" and values.shape[2] in (3, 4):
        same = np.array_equal(values[..., :2], values[..., 1:3], equal_nan=True)
        values = values[..., 0] if same else values  # renderers write depth to R, G and B alike
    if (values := np.squeeze(values)).ndim != 2 or values.dtype.kind not in "buif":
        raise InputError(
            f"{path} holds {values.dtype} of shape {values.shape}, not one channel of depth. "
            "Is it a coloured preview?"
        )
    return values


def _read_picture(path: Path) -> np.ndarray:
    with opened(path, "depth file") as image:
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
        if page.size > MAX_PIXELS:
            raise too_large(path, None)
        try:
            return page.asarray()
        except (ValueError, KeyError, ImportError) as error:
            raise InputError(f"Cannot read the depth file {path}: {explain(error)}") from error


def _read_pfm(path: Path) -> np.ndarray:
    """Pillow reads only the grey kind, and Blender and MVS tools also write the colour kind."""
    *head, body = re.split(rb"\s+", (content := path.read_bytes()), maxsplit=4)
    channels = {b"Pf": 1, b"PF": 3}.get(head[0] if len(head) == 4 else body[:0])
    if not channels:
        raise ValueError("not a PFM file")
    shape, order = (int(head[2]), int(head[1]), channels), "<" if float(head[3]) < 0 else ">"
    start = len(content) - 4 * math.prod(shape)
    if start < sum(map(len, head)):
        raise ValueError("cut short")
    return np.frombuffer(content, f"{order}f4", offset=start).reshape(shape)[::-1]


def _read_exr(path: Path) -> np.ndarray:
    import OpenEXR

    channels = OpenEXR.File(io.BytesIO(path.read_bytes())).channels()
    return channels[_depth_among(list(channels), path)].pixels


def _depth_among(names: list[str], path: Path) -> str:
    """The only array or channel, or the only one that is called depth or Z."""
    chosen = [n for n in names if re.search(r"(^|\.)(z|depths?|depth_?map)$", n.lower())] or names
    if len(chosen) != 1:
        raise InputError(f"{path} holds {', '.join(names)}. Keep one of them, or call it `depth`.")
    return chosen[0]


_READERS = {
    **{".npy": _read_numpy, ".npz": _read_numpy, ".tif": _read_tiff, ".tiff": _read_tiff},
    **{".pfm": _read_pfm, ".exr": _read_exr},
}


def header(path: Path) -> object:
    """What tells a file's type and shape without decoding it."""
    if path.suffix.lower() in (".npy", ".pfm"):
        return path.stat().st_size
    if path.suffix.lower() in (".tif", ".tiff"):
        import tifffile

        with path.open("rb") as file, contextlib.suppress(ValueError, LookupError):
            page = tifffile.TiffFile(file).pages.first
            return page.dtype, page.shape
    if path.suffix.lower() not in images.SUFFIXES:
        return None
    with opened(path, "file") as image:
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
