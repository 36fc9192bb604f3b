"""The pixels of ROS's image messages."""

import io
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped
from PIL import Image

from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.opencv import opencv

_ENCODINGS = {
    **dict.fromkeys(("rgb8", "bgr8", "8uc3"), ("u1", 3)),
    **dict.fromkeys(("rgba8", "bgra8", "8uc4"), ("u1", 4)),
    **dict.fromkeys(("yuv422", "uyvy", "yuv422_yuy2", "yuyv"), ("u1", 2)),
    **dict.fromkeys(("mono8", "8uc1"), ("u1", 1)),
    **{f"bayer_{order}8": ("u1", 1) for order in ("rggb", "bggr", "gbrg", "grbg")},
    **{"mono16": ("u2", 1), "16uc1": ("u2", 1), "32fc1": ("f4", 1)},
}
_DEPTH_HEADER = 12  # bytes that `compressedDepth` puts before its PNG: a format and two floats


def is_depth(topic: str, message: Any) -> bool:
    encoding = str(getattr(message, "encoding", None) or message.format).lower()
    named = "depth" in topic.lower() and encoding.startswith("mono16")
    return named or encoding.startswith(("16uc1", "32fc1"))


def picture(message: Any) -> Shaped[np.ndarray, "h w ..."]:
    """Of an `Image`: RGB, or one channel in its stored type."""
    if (encoding := message.encoding.lower()) not in _ENCODINGS:
        raise InputError(
            f"Images in {message.encoding} are not read, only: {', '.join(_ENCODINGS)}."
        )
    kind, channels = _ENCODINGS[encoding]
    rows = np.asarray(message.data).reshape(message.height, message.step)
    stored = np.dtype(kind).newbyteorder(">" if message.is_bigendian else "<")
    used = np.ascontiguousarray(rows[:, : message.width * channels * stored.itemsize])
    pixels = used.view(stored).astype(kind).reshape(message.height, message.width, channels)
    if channels == 2:
        order = "YUY2" if "yuy" in encoding else "UYVY"
        return opencv().cvtColor(pixels, getattr(opencv(), f"COLOR_YUV2RGB_{order}"))
    if encoding.startswith("bayer"):
        return opencv().cvtColor(
            pixels, getattr(opencv(), f"COLOR_Bayer{encoding[6:10].upper()}2RGB")
        )
    if channels == 1:
        return pixels[..., 0]
    return pixels[..., :3] if encoding.startswith("rgb") else pixels[..., 2::-1]


def metres(message: Any) -> Float[np.ndarray, "h w"]:
    """Whole numbers are millimetres."""
    if hasattr(message, "encoding"):
        values = picture(message)
    else:
        data, start = bytes(message.data), _DEPTH_HEADER * ("compressedDepth" in message.format)
        if "rvl" in message.format:
            raise InputError("Depth that is compressed with RVL is not read. Record it as PNG.")
        values = np.asarray(Image.open(io.BytesIO(data[start:])))
        if message.format.lower().startswith("32fc1"):  # quantised inverse depth
            scale, offset = np.frombuffer(data, "<f4", 2, 4)
            return np.divide(
                scale, values - offset, out=np.zeros(values.shape, "f4"), where=values > 0
            )
    return values if values.dtype.kind == "f" else values * np.float32(0.001)
