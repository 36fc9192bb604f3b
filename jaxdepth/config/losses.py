"""The constants of each regression loss: their values in a recipe, and their search ranges."""

import inspect

from ml_collections import ConfigDict

from jaxdepth.errors import InputError, unknown
from jaxdepth.losses.regression import LOSSES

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


def loss_constants(loss: ConfigDict) -> dict[str, float]:
    """The keywords of the chosen loss. One that the settings leave at None has its default."""
    if loss.name not in LOSSES:
        raise unknown("loss", loss.name, LOSSES)
    parameters = inspect.signature(LOSSES[loss.name]).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    given = {key: value for key, value in loss.items() if key != "name" and value is not None}
    if unused := sorted(given.keys() - defaults.keys()):
        raise InputError(
            f"loss.{unused[0]} has no meaning for {loss.name}, which takes "
            f"{', '.join(defaults) or 'no constants'}."
        )
    return defaults | given
