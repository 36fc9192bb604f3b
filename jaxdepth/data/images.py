"""Reading, checking and resizing images."""

import os
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageOps

from jaxdepth.data.samples import Size
from jaxdepth.errors import InputError

SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff"}
MAX_PIXELS = 120_000_000  # a phone's 108 megapixels fit
_END_MARKERS = (b"IEND\xaeB`\x82", b"\xff\xd9")  # PNG, JPEG


def read_image(path: Path) -> UInt8[np.ndarray, "h w 3"]:
    """The picture as a viewer shows it: upright, in 8-bit RGB."""
    try:
        with path.open("rb") as file, Image.open(file) as image:
            if image.width * image.height > MAX_PIXELS:  # only the header has been read
                raise too_large(path, (image.height, image.width))
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255
                grey = np.round(np.asarray(image) / 257).astype(np.uint8)
                return np.repeat(grey[..., None], 3, axis=-1)
            return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    except Image.DecompressionBombError as error:
        raise too_large(path, None) from error
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"Cannot read the image {path}: {error}") from error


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


def resize_image(image: UInt8[np.ndarray, "H W 3"], size: Size) -> UInt8[np.ndarray, "h w 3"]:
    """Resizes to a network's input. Training and prediction must share this filter."""
    if image.shape[:2] == size:
        return image
    # Across, then down, as exported graphs do it. Left to itself, Pillow chooses the order.
    across = Image.fromarray(image).resize((size[1], len(image)), Image.Resampling.LANCZOS)
    return np.asarray(across.resize(size[::-1], Image.Resampling.LANCZOS))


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
