"""Batch normalisation while training."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

EPSILON = 1e-5


def normalise(
    x: Float[Array, "b h w c"],
    mean: Float[Array, " c"],
    variance: Float[Array, " c"],
    scale: Float[Array, " c"],
    bias: Float[Array, " c"],
    shortcut: Float[Array, "b h w c"] | None,
    relu: bool,
) -> Float[Array, "b h w c"]:
    """Normalises by given statistics in float32, then adds the shortcut and applies the ReLU."""
    y = (x.astype(jnp.float32) - mean) * (scale * lax.rsqrt(variance + EPSILON)) + bias
    y = y if shortcut is None else y + shortcut
    return (jnp.where(y > 0, y, 0) if relu else y).astype(x.dtype)


def batch_norm(
    x: Float[Array, "b h w c"],
    scale: Float[Array, " c"],
    bias: Float[Array, " c"],
    shortcut: Float[Array, "b h w c"] | None,
    relu: bool,
) -> tuple[Float[Array, "b h w c"], Float[Array, " c"], Float[Array, " c"]]:
    """Normalises by the batch's own mean and variance, and returns those without a gradient."""
    wide = x.astype(jnp.float32)
    mean = jnp.mean(wide, axis=(0, 1, 2))
    variance = jnp.maximum(jnp.mean(wide * wide, axis=(0, 1, 2)) - mean * mean, 0)
    y = normalise(x, mean, variance, scale, bias, shortcut, relu)
    return y, lax.stop_gradient(mean), lax.stop_gradient(variance)
