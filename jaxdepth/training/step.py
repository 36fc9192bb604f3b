"""The one train step: augment, run teacher and student, take the losses, update."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Key, UInt32
from ml_collections import ConfigDict

from jaxdepth.kernels import choice
from jaxdepth.losses.smoothness import unit_mean
from jaxdepth.models.arrays import Arrays, Skeleton, arrays_of
from jaxdepth.objectives.method import Objective, Tuning
from jaxdepth.objectives.methods import METHODS
from jaxdepth.training.optimizer import schedule, update
from jaxdepth.training.state import TrainState, shardings, state_shardings


class Constants(NamedTuple):
    """Settings that are arguments of the compiled step, so that changing them compiles nothing."""

    learning_rate: ArrayLike
    steps: ArrayLike
    seed: ArrayLike
    tuning: Tuning

    @classmethod
    def of(cls, config: ConfigDict) -> "Constants":
        return cls(
            np.float32(config.learning_rate),
            np.int32(config.steps),
            np.int32(config.seed),
            jax.tree.map(np.float32, METHODS[config.objective].tuning(config)),
        )


def example_keys(seed: ArrayLike, indices: UInt32[Array, " b"]) -> Key[Array, " b"]:
    """A random key for each place in the stream of examples, the same on any number of devices."""
    return jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), indices)


@dataclasses.dataclass(frozen=True, eq=False)
class TrainStep:
    """A pure function: (state, frozen, batch, constants) -> state, scalars, pictures."""

    skeleton: Skeleton[Any]
    objective: Objective
    config: ConfigDict

    def __call__(
        self,
        state: TrainState,
        frozen: Arrays,
        batch: Arrays,
        constants: Constants,
        axis_name: str | None = None,
    ) -> tuple[TrainState, Arrays, Arrays]:
        """Under `pmap`, give its `axis_name`. Each device then normalises by its own examples."""
        gradients, (stats, scalars, pictures) = self.gradients(state, frozen, batch, constants)
        if axis_name:
            gradients, stats, scalars = jax.lax.pmean((gradients, stats, scalars), axis_name)
        return (*self.apply(state, gradients, stats, scalars, constants), pictures)

    def apply(
        self,
        state: TrainState,
        gradients: Arrays,
        stats: Arrays,
        scalars: Arrays,
        constants: Constants,
    ) -> tuple[TrainState, Arrays]:
        """The update. If the loss or the gradient is not finite, only the step count moves."""
        settings, norm = self.config.optimizer, optax.tree.norm(gradients)
        factor = schedule(state.step, jnp.asarray(constants.steps), settings)
        rate, sound = factor * constants.learning_rate, jnp.isfinite(scalars["loss"] + norm)
        updated = update(state._replace(stats=stats), gradients, rate, settings)
        state = jax.tree.map(lambda new, old: jnp.where(sound, new, old), updated, state)
        extras = {"learning_rate": rate, "gradient_norm": norm}
        return state._replace(step=updated.step), scalars | extras

    def gradients(
        self, state: TrainState, frozen: Arrays, batch: Arrays, constants: Constants
    ) -> tuple[Arrays, tuple[Arrays, Arrays, Arrays]]:
        """The batch's mean gradient, then the new statistics, the loss terms and the pictures."""
        differentiate = jax.grad(self._loss, has_aux=True)
        parts = self.config.accumulate
        if parts == 1:
            gradients, (stats, scalars, pictures, _) = differentiate(
                state.params, state.stats, frozen, batch, state.step, constants
            )
            return gradients, (stats, scalars, pictures)

        def add(carry: tuple[Arrays, Arrays], part: Arrays) -> Any:
            total, stats = carry
            gradients, (stats, scalars, pictures, count) = differentiate(
                state.params, stats, frozen, part, state.step, constants
            )
            total = jax.tree.map(lambda t, g: t + count * g, total, gradients)
            return (total, stats), (scalars, pictures, count)

        # Strided parts take an equal share from every device, so no example has to move.
        split = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), batch)
        start = (jax.tree.map(jnp.zeros_like, state.params), state.stats)
        (total, stats), (scalars, pictures, counts) = jax.lax.scan(add, start, split)
        count = jnp.maximum(jnp.sum(counts), 1)
        means = {name: jnp.sum(counts * values) / count for name, values in scalars.items()}
        first = {name: picture[0] for name, picture in pictures.items()}
        return jax.tree.map(lambda t: t / count, total), (stats, means, first)

    def encoder_gradient_norm(
        self, state: TrainState, frozen: Arrays, batch: Arrays, constants: Constants
    ) -> Float[Array, ""]:
        """How hard the terms, weighted as in `constants`, pull on the encoder that they share."""
        gradients, _ = self.gradients(state, frozen, batch, constants)
        shared = [g for name, g in gradients.items() if name.startswith("depth.encoder.")]
        return jnp.sqrt(sum(jnp.sum(g * g) for g in shared))

    def _loss(
        self,
        params: Arrays,
        stats: Arrays,
        frozen: Arrays,
        batch: Arrays,
        done: Array,
        constants: Constants,
    ) -> tuple[Float[Array, ""], tuple[Arrays, Arrays, Arrays, Array]]:
        model = self.skeleton.build(params | stats | frozen)
        keys, (weights, values) = example_keys(constants.seed, batch["index"]), constants.tuning
        terms, pictures, counted = self.objective(model, batch, keys, done + 1, values, self.config)
        counted = jnp.ones(len(keys), bool) if counted is None else counted
        count = jnp.sum(counted)
        means = {k: jnp.sum(v, where=counted) / jnp.maximum(count, 1) for k, v in terms.items()}
        loss = jnp.sum(jnp.stack([weights[name] * mean for name, mean in means.items()]))
        if (inverse_depth := pictures.get("inverse_depth")) is not None:
            shape = unit_mean(jax.lax.stop_gradient(inverse_depth))
            means["depth_variation"] = jnp.mean(jnp.std(shape, axis=(1, 2)))
        after = arrays_of(model)
        return loss, ({k: after[k] for k in stats}, {"loss": loss, **means}, pictures, count)


def jit_step(step: TrainStep, devices: Sequence[jax.Device]) -> jax.stages.Wrapped:
    """The step, data-parallel over `devices`. It consumes the state that it is given."""
    everywhere, split = shardings(devices)

    def train_step(state: TrainState, frozen: Arrays, batch: Arrays, constants: Constants) -> Any:
        # Whole weights and gradients: left to choose, XLA might gather the images instead.
        whole = state._replace(params=jax.lax.with_sharding_constraint(state.params, everywhere))
        gradients, (stats, scalars, pictures) = step.gradients(whole, frozen, batch, constants)
        gradients = jax.lax.with_sharding_constraint(gradients, everywhere)
        state, scalars = step.apply(state, gradients, stats, scalars, constants)
        layout = state_shardings(state, devices, step.config.shard)
        return jax.lax.with_sharding_constraint(state, layout), scalars, pictures

    return choice.jit(
        train_step,
        devices,
        in_shardings=(None, everywhere, split, everywhere),
        out_shardings=(None, everywhere, split),
        donate_argnums=0,
    )
