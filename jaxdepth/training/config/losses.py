"""The constants of each regression loss: their values in a recipe, and their search ranges."""

import inspect
from collections.abc import Mapping
from typing import Annotated, Any

from jaxdepth.losses.registry import LOSSES
from jaxdepth.methods.registry import TERMS
from jaxdepth.runtime.errors import InputError, unknown
from jaxdepth.runtime.settings import Fraction, Positive, Rule, check

# The paper's ranges, in metres. Its code trains on depth / 10, so its table gives a tenth of these
# for Barron's c and for OSL's epsilon.
SEARCH_RANGES: dict[str, dict[str, tuple[float, float]]] = {
    "huber": {"c": (0.1, 0.9)},
    "berhu": {"c": (0.1, 0.9)},
    "ruber": {"c": (0.1, 0.9)},
    "barron": {"alpha": (0.0, 2.0), "c": (1.0, 500.0)},
    "trimmed": {"fraction": (0.1, 0.9)},
    "scaled_si": {"alpha": (0.1, 25.0), "lam": (0.1, 0.9)},
    "osl_l1": {"epsilon": (0.0, 2.5)},
    "osl_l2": {"epsilon": (0.0, 2.5)},
    "fosl_l1": {"epsilon": (0.0, 0.25), "delta": (0.0, 2.0)},
}


CONSTANTS = ("c", "alpha", "lam", "fraction", "epsilon", "delta", "relative")  # of the twelve
_TYPES: dict[str, Any] = {
    "c": Positive,
    "lam": Fraction,
    "fraction": Annotated[float, Rule(lambda value: value < 1, "below 1")],
}


def constant_keys(loss: Mapping[str, Any]) -> list[str]:
    """The keys under `loss.` that are not the weight of a term."""
    return [key for key in loss if key != "name" and key not in TERMS]


def loss_constants(loss: Mapping[str, Any]) -> dict[str, float]:
    """The keywords of the chosen loss. One that the settings leave at None has its default."""
    if (name := loss["name"]) not in LOSSES:
        raise unknown("loss", name, LOSSES)
    parameters = inspect.signature(LOSSES[name]).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    given = {key: loss[key] for key in constant_keys(loss) if loss[key] is not None}
    for key, value in given.items():
        if key not in defaults:
            term = "" if key in CONSTANTS else " Nor is it a term: add that with `extend.add_term`."
            raise InputError(
                f"loss.{key} has no meaning for {name}, which takes "
                f"{', '.join(defaults) or 'no constants'}.{term}"
            )
        check(f"loss.{key}", value, _TYPES.get(key, float))
    return defaults | given
