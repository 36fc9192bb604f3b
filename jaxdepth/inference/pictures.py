"""Colour maps and contact sheets."""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw


def to_uint8(values: Float[np.ndarray, "h w ..."]) -> UInt8[np.ndarray, "h w 3"]:
    """Grey or RGB values in [0, 1] as an RGB picture."""
    pixels = np.round(255 * np.clip(np.nan_to_num(values), 0, 1)).astype(np.uint8)
    return np.broadcast_to(np.atleast_3d(pixels), (*values.shape[:2], 3))


def colour_inverse_depth(
    inverse_depth: Float[np.ndarray, "h w"], brightest: float | None = None
) -> UInt8[np.ndarray, "h w 3"]:
    """Near is bright, and infinity is black. By default the nearest 2% of pixels saturate."""
    stride = max(min(inverse_depth.shape) // 128, 1)
    brightest = brightest or float(np.percentile(inverse_depth[::stride, ::stride], 98)) or 1.0
    levels = np.fmin(np.fmax(inverse_depth * (256 / brightest), 0), 255).astype(np.uint8)
    return _magma().take(levels, axis=0)


@functools.cache
def _magma() -> UInt8[np.ndarray, "256 3"]:
    import matplotlib  # slow to import

    return matplotlib.colormaps["magma"](np.arange(256), bytes=True)[:, :3].copy()


def contact_sheet(
    titles: Sequence[str], rows: Sequence[Sequence[UInt8[np.ndarray, "h w 3"]]]
) -> Image.Image:
    """Pictures of one size in a grid, with a title over each column."""
    (height, width, _), gap, header = rows[0][0].shape, 4, 26
    size = (len(titles) * (width + gap) - gap, header + len(rows) * (height + gap) - gap)
    sheet = Image.new("RGB", size, "white")
    for column, title in enumerate(titles):
        left = column * (width + gap)
        ImageDraw.Draw(sheet).text((left + gap, gap), title, fill="black", font_size=16)
        for index, row in enumerate(rows):
            sheet.paste(Image.fromarray(row[column]), (left, header + index * (height + gap)))
    return sheet
