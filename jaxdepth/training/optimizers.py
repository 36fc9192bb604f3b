"""The optimisers by name: Optax's own, and those that users add."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import optax
from jax.typing import ArrayLike

from jaxdepth.runtime.errors import unknown
from jaxdepth.runtime.settings import defaults, keyword_settings
from jaxdepth.training.config.run import OptimizerSettings

Factory = Callable[..., optax.GradientTransformation]


class OptimizerKind(NamedTuple):
    """How to make an optimiser.

    Attributes:
        factory: takes the learning rate, and its own settings as keywords.
        elementwise: true if it updates each number from that number's own history. Only then may
            small arrays be concatenated for it.
    """

    factory: Factory
    elementwise: bool = False


def _sgd(
    learning_rate: ArrayLike, momentum: float = 0.9, nesterov: bool = False
) -> optax.GradientTransformation:
    return optax.sgd(learning_rate, momentum, nesterov)


def _muon(
    learning_rate: ArrayLike, beta: float = 0.95, ns_steps: int = 5
) -> optax.GradientTransformation:
    """Muon for the kernels and Adam for the rest, with steps of one size so that one rate fits."""
    return optax.contrib.muon(
        learning_rate,
        beta=beta,
        ns_steps=ns_steps,
        muon_weight_dimension_numbers=_matrix_axes,
        consistent_rms=0.2,
    )


def _matrix_axes(params: Mapping[str, Any]) -> dict[str, Any]:
    """Tell Muon which axes of each kernel are its inputs, and which its outputs."""
    axes = dict.fromkeys(params)
    for name, array in params.items():
        rank = getattr(array, "ndim", 0)  # Optax puts a placeholder where Adam has the array
        if name.endswith("_kernel") and rank == 3:  # a stack with one matrix for each layer
            axes[name] = optax.contrib.MuonDimensionNumbers(1, 2)
        elif name.endswith("kernel") and rank in (2, 4):  # a matrix, or a convolution
            axes[name] = optax.contrib.MuonDimensionNumbers(tuple(range(rank - 1)), rank - 1)
    return axes


_ELEMENTWISE = (
    *("adabelief", "adadelta", "adagrad", "adamax", "adan", "amsgrad"),
    *("lion", "nadam", "radam", "rmsprop", "yogi"),
)
_BY_ARRAY = ("adafactor", "lamb", "lars", "novograd")
OPTIMIZERS: dict[str, OptimizerKind] = {
    # The weight decay that makes this AdamW is applied around every optimiser alike.
    "adamw": OptimizerKind(optax.adam, elementwise=True),
    "muon": OptimizerKind(_muon),
    "sgd": OptimizerKind(_sgd, elementwise=True),
    **{name: OptimizerKind(getattr(optax, name), elementwise=True) for name in _ELEMENTWISE},
    **{name: OptimizerKind(getattr(optax, name)) for name in _BY_ARRAY},
}


def optimizer_kind(name: str) -> OptimizerKind:
    """Return the registry's entry for an optimiser, or raise an error that suggests a name."""
    if name not in OPTIMIZERS:
        raise unknown("optimizer", name, OPTIMIZERS)
    return OPTIMIZERS[name]


def optimizer_keys(name: str) -> type:
    """Return the dataclass of an optimiser's own settings, which are its factory's keywords."""
    return _keys_of(optimizer_kind(name).factory)


def make_optimizer(
    factory: Factory, learning_rate: ArrayLike, keys: Any
) -> optax.GradientTransformation:
    """Call a factory. Any weight decay of its own is off, since `optimizer.weight_decay` rules."""
    keywords = dict(vars(keys))
    if "weight_decay" in inspect.signature(factory).parameters:
        keywords["weight_decay"] = 0.0
    return factory(learning_rate, **keywords)


@functools.cache
def _keys_of(factory: Factory) -> type:
    learning_rate = next(iter(inspect.signature(factory).parameters))
    taken = {learning_rate, "name", *defaults(OptimizerSettings)}
    return keyword_settings(factory, "optimizer", leave_out=taken)
