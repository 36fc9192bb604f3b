"""Corruptions that move or mix pixels."""

import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from scipy import ndimage

Picture = Float[np.ndarray, "h w 3"]  # in [0, 1]


def defocus_blur(image: Picture, level: int, rng: Generator) -> Picture:
    """Blur the image with a disc, as a lens out of focus does."""
    from scipy import signal  # slow to import, and only this corruption needs it

    radius, sigma = ((3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5))[level]
    half = max(radius, 8)
    disc = np.hypot(*np.ogrid[-half : half + 1, -half : half + 1]) <= radius
    # Mirrored smoothing adds weight where the disc touches the kernel's edge, as the original does.
    smoothing_radius = 2 if radius > 8 else 1
    kernel = ndimage.gaussian_filter(
        disc / disc.sum(), sigma, mode="mirror", radius=smoothing_radius
    )
    padded = np.pad(image, ((half, half), (half, half), (0, 0)), mode="reflect")
    return signal.fftconvolve(padded, kernel[..., None].astype(image.dtype), "valid", axes=(0, 1))


def glass_blur(image: Picture, level: int, rng: Generator) -> Picture:
    """Blur the image, shuffle nearby pixels, and blur it again, as frosted glass does."""
    sigma, reach, passes = ((0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2))[level]
    blurred = ndimage.gaussian_filter(image, (sigma, sigma, 0), mode="nearest")
    image = np.floor(255 * blurred) / 255
    for _ in range(passes):
        image = _copy_neighbours(image, reach, rng)
    return ndimage.gaussian_filter(image, (sigma, sigma, 0), mode="nearest")


def motion_blur(image: Picture, level: int, rng: Generator) -> Picture:
    """Smear the image in a random direction within 45 degrees of the horizontal."""
    reach, sigma = ((20, 3), (30, 5), (30, 8), (30, 12), (40, 15))[level]
    return streak(image, reach, sigma, rng.uniform(-45, 45))


def zoom_blur(image: Picture, level: int, rng: Generator) -> Picture:
    """Average the image with ever larger magnifications of its centre."""
    count, step = ((12, 0.01), (16, 0.01), (11, 0.02), (13, 0.02), (11, 0.03))[level]
    total = image
    for index in range(count):
        total = total + magnify(image, 1 + index * step)
    return total / (count + 1)


def elastic_transform(image: Picture, level: int, rng: Generator) -> Picture:
    """Move the pixels along a smooth random field."""
    gain = (12.5, 16.25, 21.25, 25, 30)[level]
    size = np.array(image.shape[:2])
    noise = rng.uniform(-0.005 * size[0], 0.005 * size[0], (2, *size))
    shifts = gain * ndimage.gaussian_filter(noise, (0, *(0.01 * size)), truncate=3)
    positions = np.indices(image.shape[:2]) + shifts
    channels = [
        ndimage.map_coordinates(image[..., channel], positions, order=1, mode="reflect")
        for channel in range(3)
    ]
    return np.stack(channels, axis=-1)


def magnify(values: Float[np.ndarray, "h w ..."], factor: float) -> Float[np.ndarray, "h w ..."]:
    """Enlarge the centre by linear interpolation. The size stays the same."""
    for axis in (0, 1):
        size = values.shape[axis]
        kept = int(np.ceil(size / factor))
        positions = (size - kept) // 2 + np.linspace(0, kept - 1, round(kept * factor))[:size]
        lower = positions.astype(int)
        later_axes = [1] * (values.ndim - 1 - axis)
        weight = (positions - lower).astype(np.float32).reshape(-1, *later_axes)
        before = values.take(lower, axis)
        after = values.take(lower + 1, axis, mode="clip")
        values = before + weight * (after - before)
    return values


def streak(
    values: Float[np.ndarray, "h w ..."], reach: int, sigma: float, degrees: float
) -> Float[np.ndarray, "h w ..."]:
    """Give every pixel a one-sided Gaussian trail of `reach` pixels. The edges repeat."""
    height, width = values.shape[:2]
    distances = np.arange(reach + 1)
    angle = np.radians(degrees)
    weights = np.exp(-0.5 * (distances / sigma) ** 2).astype(np.float32)
    offsets = reach + np.round(np.outer(distances, (np.sin(angle), np.cos(angle)))).astype(int)
    padded = np.pad(values, [(reach, reach)] * 2 + [(0, 0)] * (values.ndim - 2), mode="edge")
    total = np.zeros_like(values)
    for weight, (top, left) in zip(weights / weights.sum(), offsets, strict=True):
        total += weight * padded[top : top + height, left : left + width]
    return total


def _copy_neighbours(image: Picture, reach: int, rng: Generator) -> Picture:
    """Replace each inner pixel with a random neighbour.

    The original goes from the last pixel to the first, so a later neighbour is itself a copy
    already. This gives the same result without a loop over the pixels.
    """
    height, width, _ = image.shape
    indices = np.arange(height * width)
    inner = indices.reshape(height, width)[reach + 1 : height - reach + 1, reach + 1 :]
    inner = inner[:, : max(width - 2 * reach, 0)].ravel()
    neighbours = indices.copy()
    neighbours[inner] += rng.integers(-reach, reach, (len(inner), 2)) @ (width, 1)
    # Follow each chain of copies to its end, in strides that double.
    ends = np.maximum(neighbours, indices)
    while not np.array_equal(further := ends[ends], ends):
        ends = further
    return image.reshape(-1, 3)[neighbours[ends]].reshape(image.shape)
