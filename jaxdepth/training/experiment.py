"""A model and the pure train step, for loops of your own."""

import dataclasses
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from jaxdepth.data.mixture import Mixture
from jaxdepth.inference.model import Model
from jaxdepth.kernels import dispatch
from jaxdepth.models.arrays import Arrays, Skeleton, arrays_of
from jaxdepth.training.plan import Specs, input_size, plan_data
from jaxdepth.training.run_record import describe_model, describe_run
from jaxdepth.training.starting import new_networks, prepared
from jaxdepth.training.state import TrainState, initial_state
from jaxdepth.training.step import Constants, TrainStep
from jaxdepth.training.trainer import with_caches


class _Loop(NamedTuple):
    step: TrainStep
    state: TrainState
    frozen: Arrays
    batches: Iterator[Any]
    constants: Constants


class Experiment(_Loop):
    """`state, scalars, pictures = step(state, frozen, next(batches), constants)`."""

    _start: Model

    def model(self, state: TrainState) -> Model:
        """The depth network of a state, ready to predict, score and save."""
        return self._start.with_params(state)


def experiment(config: ConfigDict, data: Specs) -> Experiment:
    """What `train` starts from. The step is plain JAX: wrap it in `jit`, `vmap` or `pmap`.

    A batch is a dictionary of arrays, or for a list of sources, a tuple of one for each.
    """
    plan = plan_data(prepared(config), data)
    run = plan.settings.run
    settings = plan.settings.changed({"dtype": dispatch.precision(run.dtype, jax.devices())})
    networks = new_networks(settings, _say)
    state, frozen = initial_state(networks, settings.network.encoder.fixed_weights)
    skeletons = (Skeleton.of(networks), Skeleton.of(networks.depth.encoder))
    examples = with_caches([each.examples for each in plan.sources], *skeletons, frozen, settings)
    loader: dict[str, Any] = {"threads": settings.data.threads, "workers": settings.data.workers}
    batches = Mixture(examples, plan.shares, seed=run.seed, crop=plan.crop, **loader)
    made = Experiment(
        TrainStep(Skeleton.of(networks), settings.objective, settings.optimizer, run.accumulate),
        state,
        frozen,
        batches if len(examples) > 1 else batches.streams[0],
        Constants.of(settings),
    )
    made._start = Model(Skeleton.of(networks.depth), arrays_of(networks.depth), describe_run(plan))
    return made


def build(config: ConfigDict) -> Model:
    """The recipe's depth network before its first step, with no data and no run.

    Its kind of depth is what the recipe's terms would teach it.
    """
    settings = prepared(config)
    height, width = input_size(settings)
    settings = settings.changed({"height": height, "width": width})
    alone = dataclasses.replace(
        settings, objective=dataclasses.replace(settings.objective, terms=())
    )
    network = new_networks(alone, _say).depth
    record = describe_model(settings, settings.kind(has_distances=False))
    return Model(Skeleton.of(network), arrays_of(network), record)


def _say(line: str) -> None:
    print(line, file=sys.stderr)
