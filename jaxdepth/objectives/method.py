"""What the train step needs to know about a way of learning depth."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict


class Tuning(NamedTuple):
    """An objective's numbers that are arguments of the compiled step."""

    weights: dict[str, ArrayLike]  # of each term
    values: dict[str, ArrayLike]  # by their keys in the settings


class Outcome(NamedTuple):
    """What an objective returns for a batch."""

    terms: dict[str, Float[Array, " b"]]  # unweighted
    pictures: dict[str, Float[Array, "b ..."]]
    counted: Bool[Array, " b"] | None = None  # the examples in the batch's mean; by default all


# (model, batch, a key for each example, the step's number, tuning values, the other settings)
Objective = Callable[
    [Any, dict[str, Array], Array, Array, dict[str, ArrayLike], ConfigDict], Outcome
]


def branch(keys: Array, number: int) -> Array:
    """Further keys for each example. A new use of randomness then leaves the others as they are."""
    # `split` counts from 0 in the same stream as `fold_in`, so these start well past it.
    return jax.vmap(jax.random.fold_in, (0, None))(keys, 1000 + number)


class Method(NamedTuple):
    """One paper. Its model has the depth network as `depth`."""

    model: Callable[[ConfigDict, nnx.Rngs], Any]
    objective: Objective
    tuning: Callable[[ConfigDict], Tuning]
    metric: bool  # whether it learns metres
