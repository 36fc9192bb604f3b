"""Where a run's arrays live among its devices."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

Devices = Sequence[jax.Device]


def replicated(devices: Devices) -> NamedSharding:
    """Return the sharding that puts a copy on every device."""
    return _sharding(devices)


def batch_sharding(examples: int, devices: Devices) -> NamedSharding:
    """Return the sharding of a source's part of a batch: split if it divides, or else copied."""
    return replicated(devices) if examples % len(devices) else _sharding(devices, "data")


def weight_shardings(tree: Any, devices: Devices, shard: bool) -> Any:
    """Return each array's sharding. `shard` splits a matrix along its longest dividing axis."""

    def of_array(array: Array) -> NamedSharding:
        dividing = [0 if size % len(devices) else size for size in array.shape]
        if not (shard and array.ndim > 1 and any(dividing)):
            return replicated(devices)
        axes_before = [None] * int(np.argmax(dividing))
        return _sharding(devices, *axes_before, "data")

    return jax.tree.map(of_array, tree)


def _sharding(devices: Devices, *axes: str | None) -> NamedSharding:
    return NamedSharding(Mesh(np.array(devices), ("data",)), PartitionSpec(*axes))
