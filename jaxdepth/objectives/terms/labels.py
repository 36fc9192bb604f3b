"""Supervised depth with a robust loss (docs/regression.md)."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import resize
from jaxdepth.objectives.term import Inputs, Term


def add_noise(
    depth: Float[Array, "b h w"], keys: Array, e: ArrayLike, k: ArrayLike
) -> Float[Array, "b h w"]:
    """The paper's sensor: max(0.01, z + k (0.01 z² + e) n). Holes stay, and e = 0 adds nothing."""
    normal = jax.vmap(lambda key: jax.random.normal(key, depth.shape[1:]))(keys)
    noisy = jnp.maximum(depth + k * (0.01 * depth**2 + e) * normal, 0.01)
    return jnp.where((depth > 0) & (jnp.asarray(e) > 0), noisy, depth)


def label_loss(x: Inputs) -> Float[Array, " b"]:
    """The loss that `loss.name` picks, in metres."""
    label, values = x.batch["depth"], x.values
    target = add_noise(label, x.examples.noise_keys, values["noise.e"], values["noise.k"])
    depth, valid = resize(x.prediction.depth, *label.shape[1:]), label > 0
    if not x.settings.network.has_scale:  # so each image is given the scale that fits it best
        logs = jnp.log(jnp.where(valid, target, depth) / depth)
        count = jnp.maximum(jnp.sum(valid, (1, 2), keepdims=True), 1)
        depth *= jnp.exp(jnp.sum(logs, (1, 2), keepdims=True) / count)
    x.pictures["label_inverse_depth"] = jnp.where(valid, 1 / target, 0)
    constants = {k.removeprefix("loss."): v for k, v in values.items() if k.startswith("loss.")}
    return x.settings.label_loss(depth, target, valid, **constants)


TERM = Term(label_loss, needs=["depth"], counts=lambda batch: (batch["depth"] > 0).any(axis=(1, 2)))
