"""The need "degraded": the student's outputs for the degraded frame, and for the clean one."""

from typing import TYPE_CHECKING, Any

import jax
from flax import nnx

from jaxdepth.methods.augment.pipeline import AugmentSettings
from jaxdepth.methods.term import Provider
from jaxdepth.models.arrays import AdapterParam

if TYPE_CHECKING:
    from jaxdepth.methods.inputs import Inputs


def degraded_outputs(x: "Inputs") -> dict[str, Any]:
    """Return the student's outputs for the degraded frame.

    Under `augment.adapters_only` this is a pass of its own, in which only the adapters learn.
    """
    if not x.settings(AugmentSettings).adapters_only:
        return x.outputs
    structure, state = nnx.split(x.networks.depth)
    adapters = nnx.filter_state(state, AdapterParam)
    others = nnx.filter_state(state, nnx.Not(AdapterParam))
    network = nnx.merge(structure, adapters, jax.lax.stop_gradient(others))
    return network(x.network_inputs(x.examples.seen), remat=x.setup.remat)


def clean_outputs(x: "Inputs", adapters: bool) -> dict[str, Any]:
    """Return the student's outputs for the clean frame, with no gradient."""
    if x.settings(AugmentSettings).adapters_only:
        return jax.lax.stop_gradient(x.outputs)
    return jax.lax.stop_gradient(x.networks.depth(x.network_inputs(x.image), adapters=adapters))


PROVIDERS = {"degraded": Provider()}
