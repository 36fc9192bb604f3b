"""What the train step needs to know about a way of learning depth."""

from collections.abc import Callable
from typing import Any, NamedTuple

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


class Method(NamedTuple):
    """One paper. Its model has the depth network as `depth`."""

    model: Callable[[ConfigDict, nnx.Rngs], Any]
    objective: Objective
    tuning: Callable[[ConfigDict], Tuning]
    metric: bool  # whether it learns metres
