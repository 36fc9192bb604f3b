"""Edge-aware smoothness."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def unit_mean(x: Float[Array, "*b h w"]) -> Float[Array, "*b h w"]:
    """Divide each positive map by its mean, so that shrinking it gains nothing."""
    x = x.astype(jnp.float32)
    return x / (jnp.mean(x, axis=(-2, -1), keepdims=True) + 1e-7)


def guided_variation(
    x: Float[Array, "*b h w"], guide: Float[Array, "*b h w c"], sharpness: float
) -> Float[Array, "*b"]:
    """Return mean |dx| exp(-sharpness |d guide|) along rows, plus the same along columns."""

    def along(axis: int) -> Float[Array, "*b"]:
        edge = jnp.mean(jnp.abs(jnp.diff(guide.astype(jnp.float32), axis=axis - 1)), axis=-1)
        return jnp.mean(jnp.abs(jnp.diff(x, axis=axis)) * jnp.exp(-sharpness * edge), axis=(-2, -1))

    return along(-1) + along(-2)


def smoothness_loss(
    inverse_depth: Float[Array, "*b h w"], guide: Float[Array, "*b h w c"]
) -> Float[Array, "*b"]:
    """Return L_e, the edge-aware smoothness of inverse depth, at one scale.

    Args:
        inverse_depth: a positive map. It is divided by its mean, so its scale does not matter.
        guide: an image or features of the same size. A step costs less where this has an edge.
    """
    return guided_variation(unit_mean(inverse_depth), guide, 1.0)
