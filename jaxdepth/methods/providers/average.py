"""The need "average": the student with the moving average of its weights, as a teacher."""

from typing import TYPE_CHECKING

from jaxdepth.methods.setup import Planning
from jaxdepth.methods.term import Provider
from jaxdepth.models.decoders.prediction import Prediction
from jaxdepth.runtime.errors import InputError

if TYPE_CHECKING:
    from jaxdepth.methods.inputs import Inputs


def prediction(x: "Inputs") -> Prediction:
    """Return the averaged student's prediction for the clean image. It has no gradient."""
    assert x.averaged_network
    return x.averaged_network(x.network_inputs(x.image))["prediction"]


def _check(planning: Planning) -> tuple[()]:
    if not planning.setup.values["optimizer.ema"]:
        raise InputError(
            "A term learns from the average of the weights, and the run keeps none. Set "
            "optimizer.ema, such as to 0.99."
        )
    return ()


PROVIDERS = {"average": Provider(check=_check)}
