"""The learning-rate schedule, and AdamW as an Optax chain."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32

from jaxdepth.models.arrays import AdapterParam, Arrays, ScaleParam, Skeleton
from jaxdepth.training.config.training import OptimizerSettings
from jaxdepth.training.state import TrainState


def schedule(
    done: Int32[Array, ""], steps: Int32[Array, ""], settings: OptimizerSettings
) -> Float[Array, ""]:
    """The factor on the learning rate once `done` of `steps` updates are made."""
    progress = done / steps
    factor = {
        "step": jnp.where(progress < 0.75, 1.0, 0.1),
        "cosine": 0.5 + 0.5 * jnp.cos(jnp.pi * progress),
        "exponential": 0.9 ** jnp.floor(20 * progress),
        "half": jnp.where(progress < 0.6, 1.0, 0.5),
        "constant": jnp.float32(1),
    }[settings.schedule]
    return factor * jnp.minimum((done + 1) / jnp.maximum(settings.warmup * steps, 1), 1)


def rate_groups(skeleton: Skeleton[Any]) -> dict[str, str]:
    """Which rate each parameter learns at. Adapters are new, so they get the full one."""
    groups = dict.fromkeys(skeleton.names, "rest")
    for part in ("encoder", "decoder"):
        groups |= {name: part for name in groups if name.startswith(f"depth.{part}.")}
    groups |= dict.fromkeys(skeleton.names_of(AdapterParam), "rest")
    return groups | dict.fromkeys(skeleton.names_of(ScaleParam), "scale")


def is_decayed(name: str) -> bool:
    """Biases and normalisation are spared."""
    return name.endswith("kernel")


def optimizer(
    settings: OptimizerSettings, peak: ArrayLike, factor: ArrayLike, groups: Mapping[str, str]
) -> optax.GradientTransformation:
    """For one update, at the schedule's `factor`. `groups` is from `rate_groups`."""
    rate = jnp.asarray(factor) * peak
    rates = {
        "encoder": settings.encoder_rate * rate,
        "decoder": settings.decoder_rate * rate,
        "scale": settings.scale_rate * rate,
        "rest": rate,
    }
    if settings.encoder_learning_rate:
        rates["encoder"] = jnp.asarray(factor) * settings.encoder_learning_rate
    chain = {}
    if settings.clip_norm:
        chain["clip"] = optax.clip_by_global_norm(settings.clip_norm)
    chain["adam"] = optax.scale_by_adam()
    if settings.weight_decay:
        chain["decay"] = optax.add_decayed_weights(
            settings.weight_decay, lambda params: {k: is_decayed(k) for k in params}
        )
    chain["rate"] = optax.partition(
        {name: optax.scale(-each) for name, each in rates.items()},
        lambda params: {name: groups[name] for name in params},
    )
    return optax.named_chain(*chain.items())


def update(state: TrainState, gradients: Arrays, chain: optax.GradientTransformation) -> TrainState:
    """Of the chain, only Adam remembers anything, and `TrainState` holds that by name."""
    adam = optax.ScaleByAdamState(state.step, state.mu, state.nu)
    changes, after = chain.update(
        gradients, chain.init(state.params) | {"adam": adam}, state.params
    )
    params, adam = optax.apply_updates(state.params, changes), after["adam"]
    return TrainState(state.step + 1, params, state.stats, adam.mu, adam.nu)
