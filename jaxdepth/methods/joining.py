"""Joining the sources' parts of a batch, and taking them apart, with no traffic between devices.

The parts are cut into as many equal runs as their sizes allow, and take turns. A device that held
a run of each part then holds the same examples of the joined batch.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array


def join(parts: Sequence[Array]) -> Array:
    """Concatenate arrays along their first axis, in alternating runs."""
    if len(parts) == 1:
        return parts[0]
    runs = math.gcd(*map(len, parts))
    joined = jnp.concatenate([part.reshape(runs, -1, *part.shape[1:]) for part in parts], axis=1)
    return joined.reshape(-1, *joined.shape[2:])


def part_of(joined: Any, sizes: Sequence[int], number: int) -> Any:
    """Return one part of each array in a tree, from the order that `join` gave them."""
    if len(sizes) == 1:
        return joined
    runs = math.gcd(*sizes)
    start = sum(sizes[:number]) // runs
    end = start + sizes[number] // runs

    def take(array: Array) -> Array:
        in_runs = array.reshape(runs, -1, *array.shape[1:])
        return in_runs[:, start:end].reshape(-1, *array.shape[1:])

    return jax.tree.map(take, joined)
