"""The pure train step, for loops of your own."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxdepth.config.additions import completed
from jaxdepth.config.checks import check_config
from jaxdepth.data.pipeline import batches
from jaxdepth.data.plan import plan_data
from jaxdepth.kernels import choice
from jaxdepth.models.arrays import Arrays, Skeleton
from jaxdepth.objectives.methods import METHODS
from jaxdepth.training.starting import new_networks
from jaxdepth.training.state import TrainState, frozen_parts, initial_state
from jaxdepth.training.step import Constants, TrainStep


class Experiment(NamedTuple):
    """`state, scalars, pictures = step(state, frozen, next(batches), constants)`."""

    step: TrainStep
    state: TrainState
    frozen: Arrays
    batches: Iterator[dict[str, np.ndarray]]
    constants: Constants


def experiment(config: ConfigDict, data: str) -> Experiment:
    """What `train` starts from. The step is plain JAX: wrap it in `jit`, `vmap` or `pmap`."""
    config = completed(config)
    check_config(config)
    config.dtype = choice.precision(config.dtype, jax.devices())
    plan = plan_data(config, data, None)
    examples, networks = plan.examples, new_networks(plan.sized(config), False)
    options = {"batch_size": config.batch_size, "seed": config.seed, "threads": config.data.threads}
    return Experiment(
        TrainStep(Skeleton.of(networks), METHODS[config.objective].objective, config),
        *initial_state(networks, frozen_parts(config)),
        batches(examples, start=0, **options),
        Constants.of(config),
    )
