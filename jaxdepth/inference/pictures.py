"""Pictures of depth and of other maps, and contact sheets of them."""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageDraw

_GAP = 4  # pixels between the pictures of a contact sheet
_HEADER = 26  # pixels above them, for the titles


def to_uint8(values: Float[np.ndarray, "h w ..."]) -> UInt8[np.ndarray, "h w 3"]:
    """Return grey or RGB values in [0, 1] as an RGB picture. NaN becomes black."""
    pixels = np.round(255 * np.clip(np.nan_to_num(values), 0, 1)).astype(np.uint8)
    return np.broadcast_to(np.atleast_3d(pixels), (*values.shape[:2], 3))


def colour_inverse_depth(
    inverse_depth: Float[np.ndarray, "h w"], brightest: float | None = None
) -> UInt8[np.ndarray, "h w 3"]:
    """Return a picture in which near is bright and infinity is black.

    `brightest` is the inverse depth that gets the brightest colour. By default, the nearest 2% of
    the pixels get it.
    """
    if not brightest:
        stride = max(min(inverse_depth.shape) // 128, 1)
        brightest = float(np.percentile(inverse_depth[::stride, ::stride], 98)) or 1.0
    # Unlike `clip`, `fmax` also turns NaN into 0.
    levels = np.fmin(np.fmax(inverse_depth * (256 / brightest), 0), 255).astype(np.uint8)
    return _magma().take(levels, axis=0)


@functools.cache
def _magma() -> UInt8[np.ndarray, "256 3"]:
    """Return the colours of Matplotlib's magma map."""
    import matplotlib  # slow to import

    return matplotlib.colormaps["magma"](np.arange(256), bytes=True)[:, :3].copy()


def contact_sheet(
    titles: Sequence[str], rows: Sequence[Sequence[UInt8[np.ndarray, "h w 3"]]]
) -> Image.Image:
    """Lay out pictures of one size in a grid, with a title over each column."""
    height, width, _ = rows[0][0].shape
    sheet_width = len(titles) * (width + _GAP) - _GAP
    sheet_height = _HEADER + len(rows) * (height + _GAP) - _GAP
    sheet = Image.new("RGB", (sheet_width, sheet_height), "white")
    for column, title in enumerate(titles):
        left = column * (width + _GAP)
        ImageDraw.Draw(sheet).text((left + _GAP, _GAP), title, fill="black", font_size=16)
        for index, row in enumerate(rows):
            top = _HEADER + index * (height + _GAP)
            sheet.paste(Image.fromarray(row[column]), (left, top))
    return sheet
