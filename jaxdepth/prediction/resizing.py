"""`resize_image` and `resize_map` as matrix products, which differentiate and take any size."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdepth.data.samples import Size


def resize_images(
    images: Float[Array, "n H W 3"], size: Size, *, in_bytes: bool, bicubic: bool = False
) -> Float[Array, "n h w 3"]:
    """Across and then down. With `in_bytes`, it rounds after each as Pillow does."""

    def stored(x: Float[Array, "..."]) -> Float[Array, "..."]:
        return jnp.clip(jnp.floor(x + 0.5), 0, 255) if in_bytes else x

    _, height, width, _ = images.shape
    with jax.default_matmul_precision("highest"):
        x = stored(255 * images.transpose(0, 3, 1, 2))
        x = stored(x @ _pillow(width, size[1], bicubic)).swapaxes(2, 3)
        x = stored(x @ _pillow(height, size[0], bicubic)).transpose(0, 3, 2, 1)
    return x / 255 if in_bytes else jnp.clip(x / 255, 0, 1)


def resize_maps(values: Float[Array, "n h w"], size: Size) -> Float[Array, "n H W"]:
    with jax.default_matmul_precision("highest"):
        values = values.swapaxes(1, 2) @ _bilinear(values.shape[1], size[0])
        return values.swapaxes(1, 2) @ _bilinear(values.shape[1], size[1])


def resize_maps_bicubic(values: Float[Array, "n h w"], size: Size) -> Float[Array, "n H W"]:
    """As PyTorch does it. Beside an edge, it can undershoot 0."""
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

    The unit makes them whole numbers, which float32 holds exactly.
    """
    old_width, new_width = (2 * jnp.asarray(count, jnp.float32) for count in (new, old))
    olds, news = (jax.lax.iota(jnp.float32, count) + 0.5 for count in (old, new))
    return jnp.abs(olds[:, None] * old_width - news * new_width), old_width, new_width


def _pillow(old: int, new: int, bicubic: bool) -> Float[Array, "old new"]:
    distances, *widths = _distances(old, new)
    distances /= jnp.maximum(*widths)
    if bicubic:
        weights = _cubic(distances, -0.5)
    else:
        angle = jnp.pi * jnp.maximum(distances, 1e-6)
        weights = jnp.where(angle < 3 * jnp.pi, jnp.sin(angle) * jnp.sin(angle / 3) / angle**2, 0)
    # Pillow's weights have 22 bits. On a smooth ramp, their error decides which way a half rounds.
    return jnp.floor(weights / jnp.sum(weights, axis=0) * 2**22 + 0.5) / 2**22


def _bilinear(old: int, new: int) -> Float[Array, "old new"]:
    distances, width, _ = _distances(old, new)
    weights = jnp.maximum(1 - distances / width, 0)
    return weights / jnp.sum(weights, axis=0)
