"""What training changes, what it leaves alone, and where both live."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int32

from jaxdepth.models.arrays import AdapterParam, Arrays, check_shapes, under, variables
from jaxdepth.storage.checkpoints import Items, all_arrays


class TrainState(NamedTuple):
    """Plain dictionaries by name, so that a checkpoint outlives Flax's and Optax's own types."""

    step: Int32[Array, ""]  # updates made so far
    params: Arrays
    stats: Arrays  # batch statistics
    mu: Arrays  # Adam's moments
    nu: Arrays


def initial_state(model: nnx.Module, frozen_encoder: bool) -> tuple[TrainState, Arrays]:
    """Sorts a model's arrays into the state and the frozen rest."""
    frozen_parts = (
        "teacher.",
        "teacher_decoder.",
        "start.",
        *(["depth.encoder."] if frozen_encoder else []),
    )
    params: Arrays = {}
    stats: Arrays = {}
    frozen: Arrays = {}
    for name, variable in variables(model).items():
        learned = params if isinstance(variable, nnx.Param) else stats
        fixed = name.startswith(frozen_parts) and not isinstance(variable, AdapterParam)
        (frozen if fixed else learned)[name] = variable.get_value()

    def zeros() -> Arrays:
        return jax.device_put({k: np.zeros(p.shape, p.dtype) for k, p in params.items()})

    return TrainState(jax.device_put(np.int32(0)), params, stats, zeros(), zeros()), frozen


def stored_items(state: TrainState, frozen: Arrays) -> Items:
    """What a checkpoint holds. The teacher never changes, and prediction does without it."""
    learned = state.params | state.stats
    rest = {name: array for name, array in learned.items() if not name.startswith("depth.")}
    rest |= {name: array for name, array in frozen.items() if name.startswith("start.")}
    training = {"step": state.step, "arrays": rest, "mu": state.mu, "nu": state.nu}
    return {"model": under("depth", learned | frozen), "training": training}


def restored(items: Items, state: TrainState, frozen: Arrays) -> tuple[TrainState, Arrays]:
    """`state` and `frozen` with their stored values."""
    arrays, training = all_arrays(items), items["training"]

    def take(stored: Arrays, like: Arrays) -> Arrays:
        found = {name: stored[name] for name in like.keys() & stored.keys()}
        check_shapes(found, like, "The checkpoint")
        return found

    params, stats = take(arrays, state.params), take(arrays, state.stats)
    mu, nu = take(training["mu"], params), take(training["nu"], params)
    frozen = {name: arrays.get(name, value) for name, value in frozen.items()}
    return TrainState(training["step"], params, stats, mu, nu), frozen


def shardings(devices: Sequence[jax.Device]) -> tuple[NamedSharding, NamedSharding]:
    """Data parallelism: a copy on every device, and a batch split between them."""
    mesh = Mesh(np.array(devices), ("data",))
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("data"))


def batch_sharding(examples: int, devices: Sequence[jax.Device]) -> NamedSharding:
    """A source's share of a batch is split if it divides, and otherwise copied."""
    everywhere, split = shardings(devices)
    return everywhere if examples % len(devices) else split


def weight_shardings(arrays: Arrays, devices: Sequence[jax.Device], shard: bool) -> Any:
    """With `shard`, each matrix is split along its longest axis that divides."""
    everywhere, _ = shardings(devices)

    def split(array: Array) -> NamedSharding:
        fitting = [0 if size % len(devices) else size for size in array.shape]
        if not (shard and array.ndim > 1 and any(fitting)):
            return everywhere
        axes = [None] * int(np.argmax(fitting)) + ["data"]
        return NamedSharding(everywhere.mesh, PartitionSpec(*axes))

    return jax.tree.map(split, arrays)


def state_shardings(state: TrainState, devices: Sequence[jax.Device], shard: bool) -> Any:
    layout, everywhere = weight_shardings(state.params, devices, shard), shardings(devices)[0]
    whole: Any = everywhere
    return TrainState(whole, layout, dict.fromkeys(state.stats, whole), layout, layout)
