"""Corruptions from the sensor and from storage. Each takes a level from 0 to 4."""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image

from jaxdepth.evaluation.corruptions.blur import Picture

_DEVIATIONS = (0.08, 0.12, 0.18, 0.26, 0.38)


def gaussian_noise(x: Picture, level: int, rng: Generator) -> Picture:
    return rng.normal(x, _DEVIATIONS[level])


def impulse_noise(x: Picture, level: int, rng: Generator) -> Picture:
    share, draw = (0.03, 0.06, 0.09, 0.17, 0.27)[level], rng.random(x.shape)
    return np.where(draw < share, draw < share / 2, x)


def shot_noise(x: Picture, level: int, rng: Generator) -> Picture:
    photons = (60, 25, 12, 5, 3)[level]
    return rng.poisson(x * photons) / photons


def iso_noise(x: Picture, level: int, rng: Generator) -> Picture:
    return rng.normal(np.minimum(rng.poisson(25 * x) / 25, 1), 0.7 * _DEVIATIONS[level])


def color_quant(x: Picture, level: int, rng: Generator) -> Picture:
    dropped = 3 + level  # bits
    return (np.asarray(_image(x)) >> dropped << dropped) / 255


def pixelate(x: Picture, level: int, rng: Generator) -> Picture:
    image, share = _image(x), (0.6, 0.5, 0.4, 0.3, 0.25)[level]
    small = image.resize(
        (int(share * image.width), int(share * image.height)), Image.Resampling.BOX
    )
    return np.asarray(small.resize(image.size, Image.Resampling.NEAREST)) / 255


def jpeg_compression(x: Picture, level: int, rng: Generator) -> Picture:
    _image(x).save(file := io.BytesIO(), "JPEG", quality=(25, 18, 15, 10, 7)[level])
    return np.asarray(Image.open(file)) / 255


def _image(x: Picture) -> Image.Image:
    return Image.fromarray(np.round(255 * x).astype(np.uint8))
