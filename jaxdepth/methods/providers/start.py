"""The need "start": a frozen copy of the model in `start_from`."""

from typing import TYPE_CHECKING, Any

from flax import nnx

from jaxdepth.methods.setup import Planning, Setup
from jaxdepth.methods.term import Builders, Provider
from jaxdepth.models.decoders.prediction import Prediction
from jaxdepth.models.network import DepthNetwork
from jaxdepth.runtime.errors import InputError

if TYPE_CHECKING:
    from jaxdepth.methods.inputs import Inputs


def prediction(x: "Inputs") -> Prediction:
    """Return the starting model's prediction for the clean image."""
    assert x.setup.start
    inputs = x.network_inputs(x.image, x.setup.start.network)
    if not x.setup.encoder.learns:
        inputs["features"] = x.features
    return x.networks.start(inputs)["prediction"]


def _frozen_networks(setup: Setup) -> Builders:
    def build(_: Any, rngs: nnx.Rngs) -> DepthNetwork:
        """Build it with random weights, which the start of the run replaces."""
        assert setup.start
        network = DepthNetwork(setup.start.network, rngs)
        if not setup.encoder.learns:  # the student's encoder then serves both
            network.encoder = None
        return network

    return {"start": build}


def _check(planning: Planning) -> tuple[()]:
    if planning.setup.start is None:
        raise InputError(
            "A term keeps the model near the one that it starts from, and there is none. Set "
            "start_from."
        )
    return ()


PROVIDERS = {"start": Provider(frozen_networks=_frozen_networks, stores_frozen=True, check=_check)}
