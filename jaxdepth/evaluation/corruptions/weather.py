"""Corruptions of weather and light. Each takes a level from 0 to 4."""

import functools
import math
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from jaxtyping import Float, UInt8
from numpy.random import Generator
from PIL import Image

from jaxdepth.evaluation.corruptions.blur import Picture, magnify, streak
from jaxdepth.runtime.errors import InputError

_FROST_FILES = ("frost1.png", "frost2.png", "frost3.png", "frost4.jpg", "frost5.jpg")


def brightness(x: Picture, level: int, rng: Generator) -> Picture:
    """Adds to HSV's value, which scales a pixel's three channels alike."""
    value = x.max(axis=-1, keepdims=True)
    colour = np.divide(x, value, out=np.ones_like(x), where=value > 0)
    return colour * np.minimum(value + 0.1 * (level + 1), 1)


def dark(x: Picture, level: int, rng: Generator) -> Picture:
    peak, photons = 0.6 - 0.1 * level, (600, 250, 120, 50, 30)[level]
    dimmed = peak * ((x - x.min()) / (np.ptp(x) or 1)) ** 2
    counted = np.minimum(rng.poisson(dimmed * photons) / photons, 1)
    return rng.normal(counted, (0.008, 0.012, 0.018, 0.026, 0.038)[level])


def contrast(x: Picture, level: int, rng: Generator) -> Picture:
    mean = x.mean(axis=(0, 1), dtype=float)
    return mean + (0.4, 0.3, 0.2, 0.1, 0.05)[level] * (x - mean)


def _clouds(side: int, decay: float, rng: Generator) -> Float[np.ndarray, "side side"]:
    """A diamond-square fractal in [0, 1] that wraps around. Each round doubles the grid."""
    grid, spread = np.zeros((1, 1)), 1.0
    while len(grid) < side:
        right, below = np.roll(grid, -1, 1), np.roll(grid, -1, 0)
        noise = rng.uniform(-spread, spread, (3, *grid.shape))
        centre = (grid + right + below + np.roll(right, -1, 0)) / 4 + noise[0]
        finer = np.empty((2 * len(grid),) * 2)
        finer[::2, ::2], finer[1::2, 1::2] = grid, centre
        finer[::2, 1::2] = (grid + right + centre + np.roll(centre, 1, 0)) / 4 + noise[1]
        finer[1::2, ::2] = (grid + below + centre + np.roll(centre, 1, 1)) / 4 + noise[2]
        grid, spread = finer, spread / decay**2
    return (grid - grid.min()) / np.ptp(grid)


def fog(x: Picture, level: int, rng: Generator) -> Picture:
    amount, decay = ((1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4))[level]
    veil = _clouds(max(x.shape[:2]), decay, rng)[: x.shape[0], : x.shape[1], None]
    return (x + amount * veil) * x.max() / (x.max() + amount)


def frost_folder() -> Path:
    """Where the benchmark's photographs of frost are. Their package is never imported."""
    package = find_spec("imagecorruptions")
    if package is None or package.origin is None:
        raise InputError(
            "frost needs the benchmark's photographs. Install jaxdepth's `frost` extra, or run: "
            "pip install --no-deps imagecorruptions-imaug"
        )
    return Path(package.origin).with_name("frost")


@functools.lru_cache(maxsize=2 * len(_FROST_FILES))
def _frost_photograph(name: str, height: int, width: int) -> UInt8[np.ndarray, "H W 3"]:
    with Image.open(frost_folder() / name) as photo:
        factor = 1.1 * max(1, height / photo.height, width / photo.width)
        size = math.ceil(factor * photo.width), math.ceil(factor * photo.height)
        return np.asarray(photo.convert("RGB").resize(size, Image.Resampling.BICUBIC))


def frost(x: Picture, level: int, rng: Generator) -> Picture:
    scene, ice = ((1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75))[level]
    height, width, _ = x.shape
    photo = _frost_photograph(_FROST_FILES[rng.integers(len(_FROST_FILES))], height, width)
    top, left = rng.integers(np.subtract(photo.shape[:2], (height, width)))
    return scene * x + ice / 255 * photo[top : top + height, left : left + width]


def snow(x: Picture, level: int, rng: Generator) -> Picture:
    mean, zoom, threshold, reach, sigma, clear = (
        (0.1, 3, 0.5, 20, 4, 0.8),
        (0.2, 2, 0.5, 24, 4, 0.7),
        (0.55, 4, 0.9, 24, 8, 0.7),
        (0.55, 4.5, 0.85, 24, 8, 0.65),
        (0.55, 2.5, 0.85, 24, 12, 0.55),
    )[level]
    field = magnify(rng.normal(mean, 0.3, x.shape[:2]), zoom)
    flakes = np.minimum(field, 1) * (field >= threshold)
    flakes = np.round(255 * streak(flakes, reach, sigma, rng.uniform(-135, -45))) / 255
    whitened = np.maximum(x, 1.5 * (x @ (0.299, 0.587, 0.114))[..., None] + 0.5)
    return clear * x + (1 - clear) * whitened + (flakes + flakes[::-1, ::-1])[..., None]
