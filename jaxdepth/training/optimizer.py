"""The learning-rate schedule and the AdamW update."""

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int32
from ml_collections import ConfigDict

from jaxdepth.models.arrays import Arrays
from jaxdepth.training.state import TrainState

# This one number must reach the logarithm of a scene's depth in a few dozen steps.
_FACTORS = {"depth.decoder.scale_head.bias": 30}


def schedule(
    done: Int32[Array, ""], steps: Int32[Array, ""], config: ConfigDict
) -> Float[Array, ""]:
    """The factor on the learning rate once `done` of `steps` updates are made."""
    progress = done / steps
    factor = {
        "step": jnp.where(progress < 0.75, 1.0, 0.1),
        "cosine": 0.5 + 0.5 * jnp.cos(jnp.pi * progress),
        "exponential": 0.9 ** jnp.floor(20 * progress),
        "constant": jnp.float32(1),
    }[config.schedule]
    return factor * jnp.minimum((done + 1) / jnp.maximum(config.warmup * steps, 1), 1)


def update(
    state: TrainState, gradients: Arrays, rate: Float[Array, ""], config: ConfigDict
) -> TrainState:
    """One update. Weight decay is decoupled, and spares biases and normalisation."""
    if config.clip_norm:
        gradients, _ = optax.clip_by_global_norm(config.clip_norm).update(
            gradients, optax.EmptyState()
        )
    moments = optax.ScaleByAdamState(state.step, state.mu, state.nu)
    changes, moments = optax.scale_by_adam().update(gradients, moments)
    params = {}
    for name, value in state.params.items():
        decays = config.weight_decay and name.endswith("kernel")
        change = changes[name] + config.weight_decay * value if decays else changes[name]
        factor = config.encoder_rate if name.startswith("depth.encoder.") else 1
        factor *= _FACTORS.get(name, 1)
        params[name] = value - factor * rate * change
    return TrainState(state.step + 1, params, state.stats, moments.mu, moments.nu)
