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

from jaxdepth.kernels import dispatch
from jaxdepth.kernels.blocks import gathering
from jaxdepth.methods.objective import Objective
from jaxdepth.methods.settings import Tuning
from jaxdepth.models.arrays import Arrays, Skeleton, StackedParam, arrays_of
from jaxdepth.training.bundles import Bundles
from jaxdepth.training.config.schema import Settings
from jaxdepth.training.config.training import OptimizerSettings
from jaxdepth.training.optimizer import optimizer, rate_groups, schedule, update
from jaxdepth.training.state import TrainState, batch_sharding, shardings, state_shardings

Batch = Arrays | tuple[Arrays, ...]  # of one source, or one part for each source of a mixture


class Constants(NamedTuple):
    """Settings that are arguments of the compiled step, so that changing them compiles nothing."""

    learning_rate: ArrayLike
    steps: ArrayLike
    seed: ArrayLike
    tuning: Tuning

    @classmethod
    def of(cls, settings: Settings) -> "Constants":
        run, tuning = settings.run, jax.tree.map(np.float32, settings.tuning)
        return cls(np.float32(run.learning_rate), np.int32(run.steps), np.int32(run.seed), tuning)


def example_keys(
    seed: ArrayLike, indices: UInt32[Array, " b"], source: int = 0
) -> Key[Array, " b"]:
    """A random key for each place in a source's stream, the same on any number of devices."""
    key = jax.random.key(seed)
    if source:
        key = jax.random.fold_in(key, np.uint32(2**32 - source))
    return jax.vmap(jax.random.fold_in, (None, 0))(key, indices)


@dataclasses.dataclass(frozen=True)
class TrainStep:
    """A pure function: (state, frozen, batch, constants) -> state, scalars, pictures."""

    skeleton: Skeleton[Any]
    objective: Objective
    optimizer: OptimizerSettings
    accumulate: int = 1

    def __call__(
        self,
        state: TrainState,
        frozen: Arrays,
        batch: Batch,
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
        norm = optax.tree.norm(gradients)
        factor = schedule(state.step, jnp.asarray(constants.steps), self.optimizer)
        groups = rate_groups(self.skeleton)
        chain = optimizer(self.optimizer, constants.learning_rate, factor, groups)
        updated = update(state._replace(stats=stats), gradients, chain)
        finite = jnp.isfinite(scalars["loss"] + norm)
        state = jax.tree.map(lambda new, old: jnp.where(finite, new, old), updated, state)
        extras = {"learning_rate": factor * constants.learning_rate, "gradient_norm": norm}
        return state._replace(step=updated.step), scalars | extras

    def gradients(
        self, state: TrainState, frozen: Arrays, batch: Batch, constants: Constants
    ) -> tuple[Arrays, tuple[Arrays, Arrays, Arrays]]:
        """The batch's mean gradient, then the new statistics, the loss terms and the pictures."""
        parts = (batch,) if isinstance(batch, dict) else tuple(batch)
        counts = self.objective.counts(parts)

        def differentiate(stats: Arrays, parts: tuple[Arrays, ...]) -> Any:
            rest = (stats, frozen, parts, counts, state.step, constants)
            return jax.grad(self._loss, has_aux=True)(state.params, *rest)

        if self.accumulate == 1:
            return differentiate(state.stats, parts)

        def add(carry: tuple[Arrays, Arrays], parts: tuple[Arrays, ...]) -> Any:
            gradients, (stats, scalars, pictures) = differentiate(carry[1], parts)
            return (optax.tree.add(carry[0], gradients), stats), (scalars, pictures)

        def split(x: Array) -> Array:
            """Strided pieces take an equal share from every device, so no example has to move."""
            return x.reshape(-1, self.accumulate, *x.shape[1:]).swapaxes(0, 1)

        start = (optax.tree.zeros_like(state.params), state.stats)
        (total, stats), (scalars, pictures) = jax.lax.scan(add, start, jax.tree.map(split, parts))
        first = {name: picture[0] for name, picture in pictures.items()}
        return total, (stats, jax.tree.map(jnp.sum, scalars), first)

    def encoder_gradient_norm(
        self, state: TrainState, frozen: Arrays, batch: Batch, constants: Constants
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
        parts: tuple[Arrays, ...],
        counts: Arrays,
        done: Array,
        constants: Constants,
    ) -> tuple[Float[Array, ""], tuple[Arrays, Arrays, Arrays]]:
        """What these examples add to the means of the whole batch, which has `counts`."""
        networks, tuning = self.skeleton.build(params | stats | frozen), constants.tuning
        keys = [example_keys(constants.seed, part["index"], n) for n, part in enumerate(parts)]
        sums, variation, pictures = self.objective(networks, parts, keys, done + 1, tuning)
        means = {name: total / jnp.maximum(counts[name], 1) for name, total in sums.items()}
        loss = jnp.sum(jnp.stack([tuning.weights[name] * mean for name, mean in means.items()]))
        scalars = {"loss": loss, **means, "depth_variation": variation / self.accumulate}
        after = arrays_of(networks)
        return loss, ({name: after[name] for name in stats}, scalars, pictures)


def jit_step(
    step: TrainStep, devices: Sequence[jax.Device], shard: bool, bundles: Bundles | None = None
) -> jax.stages.Wrapped:
    """The step, data-parallel over `devices`. It consumes its state, which `bundles` has tied."""
    (everywhere, _), ties = shardings(devices), bundles or Bundles()
    constrain, stacked = jax.lax.with_sharding_constraint, step.skeleton.names_of(StackedParam)

    def by_example(arrays: Any) -> Any:
        return jax.tree.map(lambda x: constrain(x, batch_sharding(len(x), devices)), arrays)

    def gathered(arrays: Arrays) -> Arrays:
        """Left to choose, XLA might gather the images instead. Blocks gather their own weights."""
        return {k: x if k in stacked else constrain(x, everywhere) for k, x in arrays.items()}

    def train_step(state: TrainState, frozen: Arrays, batch: Batch, constants: Constants) -> Any:
        layout, named = state_shardings(state, devices, shard), ties.untie_state(state)
        whole = named._replace(params=gathered(named.params))
        with gathering(everywhere if shard and len(devices) > 1 else None):
            found = step.gradients(whole, gathered(frozen), by_example(batch), constants)
        gradients, (stats, scalars, pictures) = found
        gradients = constrain(ties.tie(gathered(gradients)), layout.params)
        state, scalars = step.apply(state, gradients, ties.tie(stats), scalars, constants)
        return constrain(state, layout), scalars, by_example(pictures)

    return dispatch.jit(
        train_step,
        devices,
        in_shardings=(None, None, None, everywhere),
        out_shardings=(None, everywhere, None),
        donate_argnums=0,
    )
