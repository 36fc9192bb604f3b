"""How far to trust each pixel of a depth map. It needs no training, so it serves any model."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_HALF = 0.1  # the doubt, in log depth, at which confidence is one half
_EDGES = 0.25  # the share of a nearby step in depth that counts as doubt


def confidence(
    inverse_depth: Float[Array, "n h w"], of_mirror_image: Float[Array, "n h w"], metric: bool
) -> Float[Array, "n h w"]:
    """From 0 to 1, and no probability. It falls where the two differ, and beside edges."""
    ours, mirrored = (
        jnp.log(jnp.maximum(x, 0.01 * jnp.mean(x, (1, 2), keepdims=True)))[..., None]
        for x in (inverse_depth, of_mirror_image[..., ::-1])
    )
    difference = ours - mirrored
    if not metric:
        difference -= jnp.mean(difference, (1, 2), keepdims=True)
    radius = max(round((ours.shape[1] * ours.shape[2]) ** 0.5 / 40), 1)
    window = ((1, 2 * radius + 1, 2 * radius + 1, 1), (1,) * 4, "SAME")

    def largest(x: Array) -> Array:
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, *window)

    doubt = largest(jnp.abs(difference)) + _EDGES * (largest(ours) + largest(-ours))
    return (_HALF / (_HALF + doubt))[..., 0]
