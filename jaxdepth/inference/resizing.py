"""`resize_image` and `resize_map` as matrix products, which differentiate and take any size."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdepth.formats.sizes import Size
from jaxdepth.kernels import dispatch


def resize_images(
    images: Float[Array, "n H W 3"], size: Size, *, in_bytes: bool, bicubic: bool = False
) -> Float[Array, "n h w 3"]:
    """Across and then down. With `in_bytes`, it rounds after each as Pillow does."""

    def stored(x: Float[Array, "..."]) -> Float[Array, "..."]:
        return jnp.clip(jnp.floor(x + 0.5), 0, 255) if in_bytes else x

    _, height, width, _ = images.shape
    with jax.default_matmul_precision("highest"):
        x = 255 * images.transpose(0, 3, 1, 2)
        if in_bytes:  # each pass over the large image counts
            x = jnp.clip(jax.lax.round(x, jax.lax.RoundingMethod.TO_NEAREST_EVEN), 0, 255)
        x = stored(x @ _pillow(width, size[1], bicubic)).swapaxes(2, 3)
        x = stored(x @ _pillow(height, size[0], bicubic)).transpose(0, 3, 2, 1)
    return x / 255 if in_bytes else jnp.clip(x / 255, 0, 1)


def resize_maps(values: Float[Array, "n h w"], size: Size) -> Float[Array, "n H W"]:
    return dispatch.named("resize_linear", lambda x: _linear_maps(x, size), values)


def _linear_maps(values: Float[Array, "n h w"], size: Size) -> Float[Array, "n H W"]:
    with jax.default_matmul_precision("highest"):
        values = values.swapaxes(1, 2) @ _bilinear(values.shape[1], size[0])
        return values.swapaxes(1, 2) @ _bilinear(values.shape[1], size[1])


def resize_maps_bicubic(values: Float[Array, "n h w"], size: Size) -> Float[Array, "n H W"]:
    """As PyTorch does it. Beside an edge, it can undershoot 0."""
    return dispatch.named("resize_cubic", lambda x: _cubic_maps(x, size), values)


def _cubic_maps(values: Float[Array, "n h w"], size: Size) -> Float[Array, "n H W"]:
    with jax.default_matmul_precision("highest"):
        for new in size:
            old = values.shape[1]
            centres = (jax.lax.iota(jnp.float32, new) + 0.5) * old / jnp.asarray(new, jnp.float32)
            taps = np.arange(-2, old + 2)
            clamped = np.float32(np.clip(taps, 0, old - 1) == np.arange(old)[:, None])
            weights = _cubic(jnp.abs((taps + 0.5).astype(np.float32)[:, None] - centres), -0.75)
            values = values.swapaxes(1, 2) @ (clamped @ weights)
    return values


def _cubic(d: Float[Array, "..."], a: float) -> Float[Array, "..."]:
    far = jnp.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0)
    return jnp.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, far)


def _distances(old: int, new: int) -> tuple[Float[Array, "old new"], Array, Array]:
    """Between the old and the new pixels' centres, and the width of each kind of pixel.

    The unit makes them whole numbers. They stay integers until they are small, since a runtime may
    hold floats in half precision.
    """
    old_half, new_half = (jnp.asarray(count, jnp.int32) for count in (new, old))
    olds, news = (2 * jax.lax.iota(jnp.int32, count) + 1 for count in (old, new))
    distances = jnp.abs(olds[:, None] * old_half - news * new_half)
    near = jnp.minimum(distances, 7 * jnp.maximum(old_half, new_half))
    return jnp.float32(near), 2 * jnp.float32(old_half), 2 * jnp.float32(new_half)


def _pillow(old: int, new: int, bicubic: bool) -> Float[Array, "old new"]:
    distances, *widths = _distances(old, new)
    distances /= jnp.maximum(*widths)
    if bicubic:
        weights = _cubic(distances, -0.5)
    else:
        angle = jnp.pi * jnp.maximum(distances, 1e-6)
        weights = jnp.where(angle < 3 * jnp.pi, jnp.sin(angle) * jnp.sin(angle / 3) / angle**2, 0)
    # Pillow's weights have 22 bits. On a smooth ramp, their error decides which way a half rounds.
    # They are taken 11 at a time, since 2²² is past float16's range.
    high = jnp.floor(scaled := weights / jnp.sum(weights, axis=0) * 2048)
    return (high + jnp.floor((scaled - high) * 2048 + 0.5) / 2048) / 2048


def _bilinear(old: int, new: int) -> Float[Array, "old new"]:
    distances, width, _ = _distances(old, new)
    weights = jnp.maximum(1 - distances / width, 0)
    return weights / jnp.sum(weights, axis=0)
