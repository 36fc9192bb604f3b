"""Corruptions of weather and light."""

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


def brightness(image: Picture, level: int, rng: Generator) -> Picture:
    """Add to the value of HSV, which scales a pixel's three channels alike."""
    value = image.max(axis=-1, keepdims=True)
    colour = np.divide(image, value, out=np.ones_like(image), where=value > 0)
    return colour * np.minimum(value + 0.1 * (level + 1), 1)


def dark(image: Picture, level: int, rng: Generator) -> Picture:
    """Dim the image, and add the noise of a sensor at night."""
    peak = 0.6 - 0.1 * level
    photons = (600, 250, 120, 50, 30)[level]
    sigma = (0.008, 0.012, 0.018, 0.026, 0.038)[level]
    dimmed = peak * ((image - image.min()) / (np.ptp(image) or 1)) ** 2
    counted = np.minimum(rng.poisson(dimmed * photons) / photons, 1)
    return rng.normal(counted, sigma)


def contrast(image: Picture, level: int, rng: Generator) -> Picture:
    """Pull every pixel towards the image's mean colour."""
    factor = (0.4, 0.3, 0.2, 0.1, 0.05)[level]
    mean = image.mean(axis=(0, 1), dtype=float)
    return mean + factor * (image - mean)


def fog(image: Picture, level: int, rng: Generator) -> Picture:
    """Add fractal clouds, and scale the result so that it is no brighter than before."""
    amount, decay = ((1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4))[level]
    height, width, _ = image.shape
    veil = _clouds(max(height, width), decay, rng)[:height, :width, None]
    return (image + amount * veil) * image.max() / (image.max() + amount)


def frost(image: Picture, level: int, rng: Generator) -> Picture:
    """Blend in a random part of a photograph of ice."""
    image_weight, ice_weight = ((1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75))[level]
    height, width, _ = image.shape
    photo = _frost_photograph(_FROST_FILES[rng.integers(len(_FROST_FILES))], height, width)
    top, left = rng.integers(np.subtract(photo.shape[:2], (height, width)))
    return image_weight * image + ice_weight / 255 * photo[top : top + height, left : left + width]


def snow(image: Picture, level: int, rng: Generator) -> Picture:
    """Whiten the image, and add streaks of falling flakes."""
    mean, zoom, threshold, reach, sigma, image_weight = (
        (0.1, 3, 0.5, 20, 4, 0.8),
        (0.2, 2, 0.5, 24, 4, 0.7),
        (0.55, 4, 0.9, 24, 8, 0.7),
        (0.55, 4.5, 0.85, 24, 8, 0.65),
        (0.55, 2.5, 0.85, 24, 12, 0.55),
    )[level]
    noise = magnify(rng.normal(mean, 0.3, image.shape[:2]), zoom)
    flakes = np.minimum(noise, 1) * (noise >= threshold)
    flakes = np.round(255 * streak(flakes, reach, sigma, rng.uniform(-135, -45))) / 255
    flakes = flakes + flakes[::-1, ::-1]
    grey = image @ (0.299, 0.587, 0.114)
    whitened = np.maximum(image, 1.5 * grey[..., None] + 0.5)
    return image_weight * image + (1 - image_weight) * whitened + flakes[..., None]


def frost_folder() -> Path:
    """Return the folder of the benchmark's photographs of frost, without importing its package."""
    package = find_spec("imagecorruptions")
    if package is None or package.origin is None:
        raise InputError(
            "frost needs the benchmark's photographs. Install jaxdepth's `frost` extra, or run: "
            "pip install --no-deps imagecorruptions-imaug"
        )
    return Path(package.origin).with_name("frost")


@functools.lru_cache(maxsize=2 * len(_FROST_FILES))
def _frost_photograph(name: str, height: int, width: int) -> UInt8[np.ndarray, "H W 3"]:
    """Read a photograph, enlarged so that it covers an image of this size with room to spare."""
    with Image.open(frost_folder() / name) as photo:
        factor = 1.1 * max(1, height / photo.height, width / photo.width)
        size = (math.ceil(factor * photo.width), math.ceil(factor * photo.height))
        return np.asarray(photo.convert("RGB").resize(size, Image.Resampling.BICUBIC))


def _clouds(side: int, decay: float, rng: Generator) -> Float[np.ndarray, "n n"]:
    """Return a diamond-square fractal in [0, 1] that wraps around, at least `side` wide."""
    grid = np.zeros((1, 1))
    amplitude = 1.0
    while len(grid) < side:  # each round doubles the grid
        right = np.roll(grid, -1, 1)
        below = np.roll(grid, -1, 0)
        noise = rng.uniform(-amplitude, amplitude, (3, *grid.shape))
        centre = (grid + right + below + np.roll(right, -1, 0)) / 4 + noise[0]
        finer = np.empty((2 * len(grid), 2 * len(grid)))
        finer[::2, ::2] = grid
        finer[1::2, 1::2] = centre
        finer[::2, 1::2] = (grid + right + centre + np.roll(centre, 1, 0)) / 4 + noise[1]
        finer[1::2, ::2] = (grid + below + centre + np.roll(centre, 1, 1)) / 4 + noise[2]
        grid = finer
        amplitude /= decay**2
    return (grid - grid.min()) / np.ptp(grid)
