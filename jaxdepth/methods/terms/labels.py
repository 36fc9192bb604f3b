"""Supervised depth with a robust loss (docs/regression.md)."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from jaxdepth.kernels.resampling import resize
from jaxdepth.losses.affine import gradient_matching
from jaxdepth.methods.term import Inputs, Term


def add_noise(
    depth: Float[Array, "b h w"], keys: Array, e: ArrayLike, k: ArrayLike
) -> Float[Array, "b h w"]:
    """The paper's sensor: max(0.01, z + k (0.01 z² + e) n). Holes stay, and e = 0 adds nothing."""
    normal = jax.vmap(lambda key: jax.random.normal(key, depth.shape[1:]))(keys)
    noisy = jnp.maximum(depth + k * (0.01 * depth**2 + e) * normal, 0.01)
    return jnp.where((depth > 0) & (jnp.asarray(e) > 0), noisy, depth)


def _compared(
    x: Inputs,
) -> tuple[Float[Array, "b h w"], Float[Array, "b h w"], Bool[Array, "b h w"]]:
    """The prediction at the label's size, the label with its noise, and where there is one."""
    label, values = x.batch["depth"], x.values
    target = add_noise(label, x.examples.noise_keys, values["noise.e"], values["noise.k"])
    x.pictures["label_inverse_depth"] = jnp.where(label > 0, 1 / target, 0)
    if x.settings.network.has_scale:
        return resize(x.prediction.depth, *label.shape[1:]), target, label > 0
    return 1 / resize(x.prediction.inverse_depth, *label.shape[1:]), target, label > 0


def label_loss(x: Inputs) -> Float[Array, " b"]:
    """The loss that `loss.name` picks, in metres."""
    depth, target, valid = x.shared(_compared)
    if not x.settings.network.has_scale:  # so each image is given the scale that fits it best
        logs = jnp.log(jnp.where(valid, target, depth) / depth)
        count = jnp.maximum(jnp.sum(valid, (1, 2), keepdims=True), 1)
        depth *= jnp.exp(jnp.sum(logs, (1, 2), keepdims=True) / count)
    constants = {k.removeprefix("loss."): v for k, v in x.values.items() if k.startswith("loss.")}
    return x.settings.label_loss(depth, target, valid, **constants)


def _has_labels(batch: dict[str, Array]) -> Bool[Array, " b"]:
    return (batch["depth"] > 0).any(axis=(1, 2))


TERMS = {
    "labels": Term(label_loss, needs=["depth"], counts=_has_labels),
    "gradient_matching": Term(
        lambda x: gradient_matching(*x.shared(_compared)), needs=["depth"], counts=_has_labels
    ),
}
