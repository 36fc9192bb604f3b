"""Reading, checking and resizing images."""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
import pi_heif
from jaxtyping import Float, Shaped, UInt8
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from jaxdepth.formats.grey import Levels, find_levels, to_8_bits
from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.errors import InputError, explain

SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jfif", ".jpe", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".bmp", ".tif", ".tiff", ".pgm", ".ppm"),
}
MAX_PIXELS = 120_000_000  # a phone's 108 megapixels fit
MAX_COVER = 8
_DEEP_GREY = ("I", "F")  # how the names of such modes begin in Pillow
_END_MARKERS = (b"IEND\xaeB`\x82", b"\xff\xd9")  # PNG, JPEG


pi_heif.register_heif_opener()


def read_image(path: Path, levels: Levels | None = None) -> UInt8[np.ndarray, "h w 3"]:
    """The picture as a viewer shows it: upright, in 8-bit RGB. `levels` serve a deeper one."""
    values = read_pixels(path)
    if values.dtype == np.uint8:
        return values
    return to_8_bits(values, levels or find_levels([values]))


def read_pixels(path: Path) -> Shaped[np.ndarray, "h w ..."]:
    """8-bit RGB, or the stored numbers of a picture that Pillow's conversion would spoil."""
    with opened(path) as image:
        upright = image.format != "PNG" or not image.info.get("exif")
        colour_16 = upright and any(re.match("RGB.?;16", str(_raw_mode(t))) for t in image.tile)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(_DEEP_GREY):
            return np.asarray(image)
        pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
        if colour_16 and np.ptp(pixels) < 64:  # Pillow keeps the high bytes, and these say little
            with av.open(io.BytesIO(path.read_bytes()), "r") as container:
                return next(container.decode(video=0)).to_ndarray(format="rgb48le")
        return pixels


def _raw_mode(tile: Any) -> Any:
    return tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args


def is_deep_grey(path: Path) -> bool:
    with opened(path) as image:
        return image.mode.startswith(_DEEP_GREY)


@contextlib.contextmanager
def opened(path: Path, kind: str = "image") -> Iterator[ImageFile.ImageFile]:
    """Only the header is read. Any failure inside names the file."""
    try:
        with path.open("rb") as file, Image.open(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large(path, (image.height, image.width))
            yield image
    except Image.DecompressionBombError as error:
        raise too_large(path, None) from error
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise InputError(
            f"Cannot read the {kind} {path}: it is empty, damaged, or in no format that is read. "
            "Restore it, or save it as PNG."
        ) from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, av.FFmpegError) as error:
        fix = "" if getattr(error, "errno", None) else " Restore it, or remove it."
        raise InputError(f"Cannot read the {kind} {path}: {explain(error)}{fix}") from error


def too_large(path: Path, size: Size | None) -> InputError:
    shown = f", at {size[1]} x {size[0]}" if size else ""
    return InputError(
        f"{path} is over the limit of {MAX_PIXELS // 10**6} million pixels{shown}. Shrink it."
    )


def check_image(path: Path) -> None:
    """Raises if the file is cut short. Only a file without its end marker needs decoding."""
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 8, 0))
        if file.read().endswith(_END_MARKERS):
            return
    read_image(path)


def covering(shape: tuple[int, ...], size: Size, multiple: int = 1) -> Size:
    """The least size of an image's shape that covers `size`, to the nearest `multiple`."""
    factor = max(size[0] / shape[0], size[1] / shape[1])
    height, width = (multiple * round(side * factor / multiple) for side in shape)
    if height * width > MAX_COVER * size[0] * size[1]:
        raise InputError(
            f"An image of {shape[1]} x {shape[0]} is too narrow: with its shape kept, it would be "
            f"over {MAX_COVER} times the network's {size[1]} x {size[0]}. Cut it into parts."
        )
    return height, width


def resize_image(
    image: UInt8[np.ndarray, "H W 3"], size: Size, bicubic: bool = False
) -> UInt8[np.ndarray, "h w 3"]:
    """Resizes to a network's input. Lanczos serves all but the prediction of Depth Anything."""
    if image.shape[:2] == size:
        return image
    way = Image.Resampling.BICUBIC if bicubic else Image.Resampling.LANCZOS
    # Across, then down, as exported graphs do it. Left to itself, Pillow chooses the order.
    across = Image.fromarray(image).resize((size[1], len(image)), way)
    return np.asarray(across.resize(size[::-1], way))


def resize_camera(
    camera: Float[np.ndarray, "3 3"], size: Size, new_size: Size
) -> Float[np.ndarray, "3 3"]:
    """The camera of the resized image. The image's edges stay put, at -0.5 and size - 0.5."""
    y, x = np.divide(new_size, size)
    scaling = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])
    return (scaling @ camera).astype(np.float32)


def resize_points(
    points: Float[np.ndarray, "*n 2"], size: Size, new_size: Size
) -> Float[np.ndarray, "*n 2"]:
    """Where (column, row) positions are in the resized image."""
    return np.asarray((points + 0.5) * np.divide(new_size, size)[::-1] - 0.5, np.float32)


def resize_map(values: Float[np.ndarray, "H W"], size: Size) -> Float[np.ndarray, "h w"]:
    """Bilinear resizing without antialiasing, as the published scoring protocols do it."""
    for axis, new in enumerate(size):
        old = values.shape[axis]
        position = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
        low = position.astype(int)
        weight = np.expand_dims(position - low, 1 - axis).astype(np.float32)
        high = values.take(np.minimum(low + 1, old - 1), axis)
        values = values.take(low, axis) * (1 - weight) + high * weight
    return values
