"""Decode the pixels of ROS's image messages."""

import io
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped
from PIL import Image

from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.opencv import opencv

# For each encoding: NumPy's type, the number of channels, and OpenCV's conversion to RGB.
_ENCODINGS = {
    "rgb8": ("u1", 3, None),
    "bgr8": ("u1", 3, "COLOR_BGR2RGB"),
    "8uc3": ("u1", 3, "COLOR_BGR2RGB"),
    "rgba8": ("u1", 4, "COLOR_RGBA2RGB"),
    "bgra8": ("u1", 4, "COLOR_BGRA2RGB"),
    "8uc4": ("u1", 4, "COLOR_BGRA2RGB"),
    "yuv422": ("u1", 2, "COLOR_YUV2RGB_UYVY"),
    "uyvy": ("u1", 2, "COLOR_YUV2RGB_UYVY"),
    "yuv422_yuy2": ("u1", 2, "COLOR_YUV2RGB_YUY2"),
    "yuyv": ("u1", 2, "COLOR_YUV2RGB_YUY2"),
    "mono8": ("u1", 1, None),
    "8uc1": ("u1", 1, None),
    "bayer_rggb8": ("u1", 1, "COLOR_BayerRGGB2RGB"),
    "bayer_bggr8": ("u1", 1, "COLOR_BayerBGGR2RGB"),
    "bayer_gbrg8": ("u1", 1, "COLOR_BayerGBRG2RGB"),
    "bayer_grbg8": ("u1", 1, "COLOR_BayerGRBG2RGB"),
    "mono16": ("u2", 1, None),
    "16uc1": ("u2", 1, None),
    "32fc1": ("f4", 1, None),
}
_DEPTH_HEADER = 12  # bytes that `compressedDepth` puts before its PNG: a format and two floats


def is_depth(topic: str, message: Any) -> bool:
    """Return whether an `Image` or a `CompressedImage` holds depth."""
    encoding = str(getattr(message, "encoding", None) or message.format).lower()
    if encoding.startswith("mono16"):  # a thermal camera uses it too
        return "depth" in topic.lower()
    return encoding.startswith(("16uc1", "32fc1"))


def picture(message: Any) -> Shaped[np.ndarray, "h w ..."]:
    """Return the pixels of an `Image`: RGB, or one channel in its stored type."""
    encoding = message.encoding.lower()
    if encoding not in _ENCODINGS:
        raise InputError(
            f"Images in {message.encoding} are not read, only: {', '.join(_ENCODINGS)}."
        )
    dtype, channels, conversion = _ENCODINGS[encoding]
    stored_type = np.dtype(dtype).newbyteorder(">" if message.is_bigendian else "<")
    padded_rows = np.asarray(message.data).reshape(message.height, message.step)
    rows = np.ascontiguousarray(padded_rows[:, : message.width * channels * stored_type.itemsize])
    pixels = rows.view(stored_type).astype(dtype).reshape(message.height, message.width, channels)
    if conversion:
        cv2 = opencv()
        return cv2.cvtColor(pixels, getattr(cv2, conversion))
    return pixels[..., 0] if channels == 1 else pixels


def metres(message: Any) -> Float[np.ndarray, "h w"]:
    """Return the depth in an `Image` or a `CompressedImage`. Integers are millimetres."""
    values = picture(message) if hasattr(message, "encoding") else _decompress_depth(message)
    return values if values.dtype.kind == "f" else values * np.float32(0.001)


def _decompress_depth(message: Any) -> Shaped[np.ndarray, "h w"]:
    if "rvl" in message.format:
        raise InputError("Depth that is compressed with RVL is not read. Record it as PNG.")
    data = bytes(message.data)
    start = _DEPTH_HEADER if "compressedDepth" in message.format else 0
    values = np.asarray(Image.open(io.BytesIO(data[start:])))
    if not message.format.lower().startswith("32fc1"):
        return values
    # Floats are stored as quantised inverse depth.
    scale, offset = np.frombuffer(data, "<f4", count=2, offset=4)
    return np.divide(scale, values - offset, out=np.zeros(values.shape, "f4"), where=values > 0)
