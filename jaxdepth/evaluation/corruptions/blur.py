"""Corruptions that move or mix pixels. Each takes a level from 0 to 4."""

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from scipy import ndimage

Picture = Float[np.ndarray, "h w 3"]  # in [0, 1]


def magnify(x: Float[np.ndarray, "h w ..."], factor: float) -> Float[np.ndarray, "h w ..."]:
    """Enlarges the centre by linear interpolation, to the same size."""
    for axis in (0, 1):
        size = x.shape[axis]
        kept = int(np.ceil(size / factor))
        at = (size - kept) // 2 + np.linspace(0, kept - 1, round(kept * factor))[:size]
        low = at.astype(int)
        weight = (at - low).astype(np.float32).reshape(-1, *[1] * (x.ndim - 1 - axis))
        below, above = x.take(low, axis), x.take(low + 1, axis, mode="clip")
        x = below + weight * (above - below)
    return x


def streak(
    x: Float[np.ndarray, "h w ..."], reach: int, sigma: float, degrees: float
) -> Float[np.ndarray, "h w ..."]:
    """A one-sided Gaussian trail of `reach` pixels. The edges repeat."""
    distance, angle = np.arange(reach + 1), np.radians(degrees)
    weights = np.exp(-0.5 * (distance / sigma) ** 2).astype(np.float32)
    offsets = reach + np.round(np.outer(distance, (np.sin(angle), np.cos(angle)))).astype(int)
    padded = np.pad(x, [(reach, reach)] * 2 + [(0, 0)] * (x.ndim - 2), mode="edge")
    total = np.zeros_like(x)
    for weight, (top, left) in zip(weights / weights.sum(), offsets, strict=True):
        total += weight * padded[top : top + x.shape[0], left : left + x.shape[1]]
    return total


def defocus_blur(x: Picture, level: int, rng: Generator) -> Picture:
    from scipy import signal  # slow to import, and every command loads this module

    radius, sigma = ((3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5))[level]
    half = max(radius, 8)
    disc = np.hypot(*np.ogrid[-half : half + 1, -half : half + 1]) <= radius
    # Mirrored smoothing adds weight where the disc touches the kernel's edge, as the original does.
    kernel = ndimage.gaussian_filter(
        disc / disc.sum(), sigma, mode="mirror", radius=1 + (radius > 8)
    )
    padded = np.pad(x, ((half, half), (half, half), (0, 0)), mode="reflect")
    return signal.fftconvolve(padded, kernel[..., None].astype(x.dtype), "valid", axes=(0, 1))


def glass_blur(x: Picture, level: int, rng: Generator) -> Picture:
    """From the last pixel to the first, each copies a neighbour, which may itself be a copy."""
    sigma, reach, passes = ((0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2))[level]
    height, width, _ = x.shape
    x = np.floor(255 * ndimage.gaussian_filter(x, (sigma, sigma, 0), mode="nearest")) / 255
    place = np.arange(height * width)
    inner = place.reshape(height, width)[reach + 1 : height - reach + 1, reach + 1 :]
    inner = inner[:, : max(width - 2 * reach, 0)].ravel()
    for _ in range(passes):
        source = place.copy()
        source[inner] += rng.integers(-reach, reach, (len(inner), 2)) @ (width, 1)
        # Follow each chain of copies to its end, in strides that double.
        end = np.maximum(source, place)
        while not np.array_equal(further := end[end], end):
            end = further
        x = x.reshape(-1, 3)[source[end]].reshape(x.shape)
    return ndimage.gaussian_filter(x, (sigma, sigma, 0), mode="nearest")


def motion_blur(x: Picture, level: int, rng: Generator) -> Picture:
    reach, sigma = ((20, 3), (30, 5), (30, 8), (30, 12), (40, 15))[level]
    return streak(x, reach, sigma, rng.uniform(-45, 45))


def zoom_blur(x: Picture, level: int, rng: Generator) -> Picture:
    count, step = ((12, 0.01), (16, 0.01), (11, 0.02), (13, 0.02), (11, 0.03))[level]
    return sum((magnify(x, 1 + n * step) for n in range(count)), x) / (count + 1)


def elastic_transform(x: Picture, level: int, rng: Generator) -> Picture:
    gain, size = (12.5, 16.25, 21.25, 25, 30)[level], np.array(x.shape[:2])
    noise = rng.uniform(-0.005 * size[0], 0.005 * size[0], (2, *size))
    at = np.indices(x.shape[:2]) + gain * ndimage.gaussian_filter(
        noise, (0, *(0.01 * size)), truncate=3
    )
    channels = [ndimage.map_coordinates(x[..., c], at, order=1, mode="reflect") for c in range(3)]
    return np.stack(channels, axis=-1)
