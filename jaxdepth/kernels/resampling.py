"""Pooling and resizing of channels-last images."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float


def max_pool(x: Float[Array, "b h w c"]) -> Float[Array, "b oh ow c"]:
    """ResNet's 3 x 3 maximum, with stride 2 and one pixel of padding."""
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)


def double(x: Float[Array, "b h w c"]) -> Float[Array, "b 2*h 2*w c"]:
    """Repeats each pixel 2 x 2 times."""
    b, h, w, c = x.shape
    return jnp.broadcast_to(x[:, :, None, :, None], (b, h, 2, w, 2, c)).reshape(b, 2 * h, 2 * w, c)


def resize(x: Float[Array, "b h w *c"], height: int, width: int) -> Float[Array, "b oh ow *c"]:
    """Shrinks by a whole factor with box means; otherwise interpolates between pixel centres."""
    b, h, w, *channels = x.shape
    if (h, w) == (height, width):
        return x
    if h % height == 0 and w % width == 0:
        return x.reshape(b, height, h // height, width, w // width, *channels).mean((2, 4))
    return jax.image.resize(x, (b, height, width, *channels), "bilinear", antialias=False)
