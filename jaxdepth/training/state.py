"""What training changes, what it leaves alone, and where both live."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int32
from ml_collections import ConfigDict

from jaxdepth.models.arrays import Arrays, variables


class TrainState(NamedTuple):
    """Plain dictionaries by name, so that a checkpoint outlives Flax's and Optax's own types."""

    step: Int32[Array, ""]  # updates made so far
    params: Arrays
    stats: Arrays  # batch statistics
    mu: Arrays  # Adam's moments
    nu: Arrays


def frozen_parts(config: ConfigDict) -> tuple[str, ...]:
    """How the names of the arrays that never change begin."""
    return ("teacher.", "depth.encoder.") if config.encoder.frozen else ("teacher.",)


def initial_state(model: nnx.Module, frozen_parts: tuple[str, ...]) -> tuple[TrainState, Arrays]:
    """Sorts a model's arrays into the state and the frozen rest."""
    params: Arrays = {}
    stats: Arrays = {}
    frozen: Arrays = {}
    for name, variable in variables(model).items():
        learned = params if isinstance(variable, nnx.Param) else stats
        (frozen if name.startswith(frozen_parts) else learned)[name] = variable.get_value()

    def zeros() -> Arrays:
        return jax.device_put({k: np.zeros(p.shape, p.dtype) for k, p in params.items()})

    return TrainState(jax.device_put(np.int32(0)), params, stats, zeros(), zeros()), frozen


def shardings(devices: Sequence[jax.Device]) -> tuple[NamedSharding, NamedSharding]:
    """Data parallelism: a copy on every device, and a batch split between them."""
    mesh = Mesh(np.array(devices), ("data",))
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("data"))


def state_shardings(state: TrainState, devices: Sequence[jax.Device], shard: bool) -> Any:
    """With `shard`, weights and Adam's moments are split along their longest axis that divides."""
    everywhere, _ = shardings(devices)

    def split(array: Array) -> NamedSharding:
        fitting = [size * (size % len(devices) == 0) for size in array.shape]
        if not (shard and array.ndim > 1 and any(fitting)):
            return everywhere
        axes = [None] * int(np.argmax(fitting)) + ["data"]
        return NamedSharding(everywhere.mesh, PartitionSpec(*axes))

    layout = jax.tree.map(split, state.params)
    parts: tuple[Any, ...] = (everywhere, layout, dict.fromkeys(state.stats, everywhere))
    return TrainState(*parts, *[layout] * 2)
