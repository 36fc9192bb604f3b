"""Bring pictures of more than 8 bits, such as a thermal camera's, down to 8."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Shaped, UInt8

Levels = tuple[float, float]  # the values that become black and white
_WHITES = (1, 255, 1023, 4095, 16383, 65535)  # of floats, and of 8 to 16 bits


def find_levels(pictures: Sequence[Shaped[np.ndarray, "..."]]) -> Levels:
    """Choose black and white for a set of pictures.

    They are the ends of the pictures' bit depth if those use a quarter of it, or else the ends of
    their own range.
    """
    samples = [picture.ravel()[:: picture.size // 10**6 + 1] for picture in pictures]
    values = np.concatenate(samples)
    values = values[np.isfinite(values)]
    if np.all((values >= 0) & (values % 257 == 0)):  # 8 bits that were saved as 16
        return 0, 65535
    low, high = np.percentile(values, (0.1, 99.9))  # a dead pixel must not set the range
    white = next((white for white in _WHITES if high <= white), None)
    if white and low >= 0 and (high - low >= white / 4 or high == low):
        return 0, white
    return float(low), float(high if high > low else low + 1)


def to_8_bits(values: Shaped[np.ndarray, "h w ..."], levels: Levels) -> UInt8[np.ndarray, "h w 3"]:
    """Stretch a grey or colour picture between `levels`, and return it as 8-bit RGB."""
    black, white = levels
    scaled = (values.astype(np.float32) - black) * (255 / (white - black))
    pixels = np.round(np.clip(np.nan_to_num(scaled), 0, 255)).astype(np.uint8)
    if pixels.ndim == 3:
        return pixels
    return np.repeat(pixels[..., None], 3, axis=-1)
