"""A regression loss of your own, with a constant that the command line can set.

jaxdepth train examples/custom_loss.py --data synthetic --workdir run loss.width=0.2
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict

import jaxdepth


def cauchy(
    prediction: Float[Array, "b h w"],
    target: Float[Array, "b h w"],
    mask: Bool[Array, "b h w"],
    *,
    width: float = 0.5,
) -> Float[Array, " b"]:
    error = jnp.where(mask, prediction - target, 0) / width
    return jnp.log1p(error**2).sum((1, 2)) / jnp.maximum(mask.sum((1, 2)), 1)


def get_config() -> ConfigDict:
    jaxdepth.extend.add_loss("cauchy", cauchy)
    config = jaxdepth.recipe("regression", ["encoder.name=resnet18", "loss.name=cauchy"])
    config.loss.width = 0.3
    return config
