"""How far to trust each pixel of a depth map. It needs no training, so it serves any model."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_ERROR_AT_HALF = 0.1  # the estimated error, in log depth, at which confidence is one half
_EDGE_FRACTION = 0.25  # of a nearby step in depth, which counts as error


def confidence(
    inverse_depth: Float[Array, "n h w"], of_mirror_image: Float[Array, "n h w"], metric: bool
) -> Float[Array, "n h w"]:
    """Return a confidence from 0 to 1 for each pixel. It ranks pixels, and is no probability.

    It falls beside edges, and where the prediction for the image differs from that for its mirror
    image. Unless the model is `metric`, a difference in overall scale does not count.
    """
    direct = _log_inverse_depth(inverse_depth)
    difference = direct - _log_inverse_depth(of_mirror_image[..., ::-1])
    if not metric:
        difference -= jnp.mean(difference, (1, 2), keepdims=True)
    step = _nearby_maximum(direct) + _nearby_maximum(-direct)
    error = _nearby_maximum(jnp.abs(difference)) + _EDGE_FRACTION * step
    return (_ERROR_AT_HALF / (_ERROR_AT_HALF + error))[..., 0]


def _log_inverse_depth(inverse_depth: Float[Array, "n h w"]) -> Float[Array, "n h w 1"]:
    """Take the logarithm, with a floor that keeps the sky's finite."""
    floor = 0.01 * jnp.mean(inverse_depth, (1, 2), keepdims=True)
    return jnp.log(jnp.maximum(inverse_depth, floor))[..., None]


def _nearby_maximum(values: Float[Array, "n h w 1"]) -> Float[Array, "n h w 1"]:
    """Return the largest value in a window about a twentieth as wide as the map."""
    radius = max(round((values.shape[1] * values.shape[2]) ** 0.5 / 40), 1)
    window = (1, 2 * radius + 1, 2 * radius + 1, 1)
    return jax.lax.reduce_window(values, -jnp.inf, jax.lax.max, window, (1, 1, 1, 1), "SAME")
