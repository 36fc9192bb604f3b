"""Pictures of more than 8 bits, such as a thermal camera's, brought to 8."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Shaped, UInt8

Levels = tuple[float, float]  # the values that become black and white
_WHITES = (1, 255, 1023, 4095, 16383, 65535)  # of floats, and of 8 to 16 bits


def find_levels(pictures: Sequence[Shaped[np.ndarray, "..."]]) -> Levels:
    """The whole range of their bit depth if they use a quarter of it, or else their own range."""
    values = np.concatenate([each.ravel()[:: each.size // 10**6 + 1] for each in pictures])
    values = values[np.isfinite(values)]
    if not values.size or not (values.min() < 0 or np.any(values % 257)):  # 8 bits, saved as 16
        return 0, 65535
    low, high = np.percentile(values, (0.1, 99.9))  # a dead pixel must not set the range
    white = next((white for white in _WHITES if high <= white), np.inf)
    if low >= 0 and white < np.inf and (high - low >= white / 4 or high == low):
        return 0, white
    return float(low), float(high if high > low else low + 1)


def to_8_bits(values: Shaped[np.ndarray, "h w ..."], levels: Levels) -> UInt8[np.ndarray, "h w 3"]:
    scaled = (values.astype(np.float32) - levels[0]) * (255 / (levels[1] - levels[0]))
    pixels = np.round(np.clip(np.nan_to_num(scaled), 0, 255)).astype(np.uint8)
    return pixels if pixels.ndim == 3 else np.repeat(pixels[..., None], 3, axis=-1)
