"""Supervised depth with a robust loss (docs/regression.md)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from jaxdepth.config.losses import loss_constants
from jaxdepth.losses.regression import LOSSES
from jaxdepth.models.depth import DepthNetwork
from jaxdepth.models.encoders import encode
from jaxdepth.objectives.augmentation import augment_pairs
from jaxdepth.objectives.method import Method, Outcome, Tuning, branch


class RegressionModel(nnx.Module):
    """The depth network alone."""

    def __init__(self, config: ConfigDict, rngs: nnx.Rngs) -> None:
        self.depth = DepthNetwork(config, rngs)


def add_noise(
    depth: Float[Array, "b h w"], keys: Array, e: ArrayLike, k: ArrayLike
) -> Float[Array, "b h w"]:
    """The paper's sensor: max(0.01, z + k (0.01 z² + e) n). Holes stay, and e = 0 adds nothing."""
    normal = jax.vmap(lambda key: jax.random.normal(key, depth.shape[1:]))(keys)
    noisy = jnp.maximum(depth + k * (0.01 * depth**2 + e) * normal, 0.01)
    return jnp.where((depth > 0) & (jnp.asarray(e) > 0), noisy, depth)


def objective(
    model: RegressionModel,
    batch: dict[str, Array],
    keys: Array,
    step: Array,
    values: dict[str, ArrayLike],
    config: ConfigDict,
) -> Outcome:
    """The loss of a batch of images and labels."""
    augment_keys, noise_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
    image, label = augment_pairs(batch["image"], batch["depth"], augment_keys, **config.augment)
    target, valid = add_noise(label, noise_keys, values["noise.e"], values["noise.k"]), label > 0

    remat = nnx.remat if config.remat else lambda part: part
    run_encoder = remat(encode(not config.encoder.frozen))
    features = run_encoder(model.depth.encoder, image.astype(config.dtype), branch(keys, 2))
    (depth,) = remat(lambda decoder, x: decoder(x, True))(model.depth.decoder, features)

    constants = {k.removeprefix("loss."): v for k, v in values.items() if k.startswith("loss.")}
    loss = LOSSES[config.loss.name](depth, target, valid, **constants)
    pictures = {
        "image": image,
        "inverse_depth": model.depth.decoder.inverse_depth(depth),
        "label_inverse_depth": jnp.where(valid, 1 / target, 0),
    }
    return Outcome({config.loss.name: loss}, pictures, valid.any(axis=(1, 2)))


def tuning(config: ConfigDict) -> Tuning:
    values = {f"loss.{name}": value for name, value in loss_constants(config.loss).items()}
    return Tuning(
        {config.loss.name: 1.0}, values | {"noise.e": config.noise.e, "noise.k": config.noise.k}
    )


METHOD = Method(RegressionModel, objective, tuning, metric=True)
