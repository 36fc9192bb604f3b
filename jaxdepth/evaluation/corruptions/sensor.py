"""Corruptions that come from the sensor and from storage."""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image

from jaxdepth.evaluation.corruptions.blur import Picture

_NOISE_SIGMAS = (0.08, 0.12, 0.18, 0.26, 0.38)


def gaussian_noise(image: Picture, level: int, rng: Generator) -> Picture:
    """Add Gaussian noise."""
    return rng.normal(image, _NOISE_SIGMAS[level])


def impulse_noise(image: Picture, level: int, rng: Generator) -> Picture:
    """Set a fraction of the values to 0 or 1, with equal chances."""
    fraction = (0.03, 0.06, 0.09, 0.17, 0.27)[level]
    draw = rng.random(image.shape)
    return np.where(draw < fraction, draw < fraction / 2, image)


def shot_noise(image: Picture, level: int, rng: Generator) -> Picture:
    """Add the Poisson noise of counting few photons."""
    photons = (60, 25, 12, 5, 3)[level]
    return rng.poisson(image * photons) / photons


def iso_noise(image: Picture, level: int, rng: Generator) -> Picture:
    """Add a fixed shot noise, and then Gaussian noise."""
    counted = np.minimum(rng.poisson(25 * image) / 25, 1)
    return rng.normal(counted, 0.7 * _NOISE_SIGMAS[level])


def color_quant(image: Picture, level: int, rng: Generator) -> Picture:
    """Drop the lowest bits of each value."""
    bits = 3 + level
    return (np.asarray(_to_pillow(image)) >> bits << bits) / 255


def pixelate(image: Picture, level: int, rng: Generator) -> Picture:
    """Shrink the image, and enlarge it again in blocks."""
    scale = (0.6, 0.5, 0.4, 0.3, 0.25)[level]
    large = _to_pillow(image)
    small_size = (int(scale * large.width), int(scale * large.height))
    small = large.resize(small_size, Image.Resampling.BOX)
    return np.asarray(small.resize(large.size, Image.Resampling.NEAREST)) / 255


def jpeg_compression(image: Picture, level: int, rng: Generator) -> Picture:
    """Store the image as a JPEG of low quality, and read it back."""
    file = io.BytesIO()
    _to_pillow(image).save(file, "JPEG", quality=(25, 18, 15, 10, 7)[level])
    return np.asarray(Image.open(file)) / 255


def _to_pillow(image: Picture) -> Image.Image:
    return Image.fromarray(np.round(255 * image).astype(np.uint8))
