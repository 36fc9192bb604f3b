"""A model on its devices, with the compiled functions that advance and examine it."""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxdepth import cluster
from jaxdepth.evaluation.predictor import Predictor
from jaxdepth.kernels import choice
from jaxdepth.losses.regression import LOSSES
from jaxdepth.models.arrays import Arrays, Skeleton
from jaxdepth.objectives.methods import METHODS
from jaxdepth.objectives.structure import ADDED_TERMS
from jaxdepth.training import checkpoints
from jaxdepth.training.starting import new_networks
from jaxdepth.training.state import frozen_parts, initial_state, shardings, state_shardings
from jaxdepth.training.step import Constants, TrainStep, jit_step


class _Programs(NamedTuple):
    pure_step: TrainStep
    step: jax.stages.Wrapped
    gradient_norm: jax.stages.Wrapped
    predictor: Predictor


@functools.lru_cache(maxsize=1)
def _programs(
    model: Skeleton[Any],
    depth: Skeleton[Any],
    settings: str,
    devices: tuple[jax.Device, ...],
    losses: tuple[Any, ...],
) -> _Programs:
    """Runs in a row that differ only in their `Constants` share what the first one compiled.

    `losses` only keys the cache, since a user may add another function under the same name.
    """
    config = ConfigDict(json.loads(settings))
    method = METHODS[config.objective]
    step = TrainStep(model, method.objective, config)
    predictor = Predictor(depth, {}, (config.height, config.width), metric=method.metric)
    norm = choice.jit(step.encoder_gradient_norm, devices)
    return _Programs(step, jit_step(step, devices), norm, predictor)


def _compiled_in(config: ConfigDict, devices: Sequence[jax.Device]) -> str:
    """The settings that the compiled step depends on, as JSON."""
    left_out = ("learning_rate", "steps", "seed", "noise", "data", "profile_steps", "start_from")
    settings = {
        key: value
        for key, value in config.to_dict().items()
        if key not in left_out and not key.endswith("_every")
    }
    settings["loss"] = {k: v for k, v in settings["loss"].items() if isinstance(v, str)}
    return json.dumps(settings | {"dtype": choice.precision(config.dtype, devices)})


class Trainer:
    """Holds the state between calls of the pure step."""

    def __init__(
        self, config: ConfigDict, devices: Sequence[jax.Device], resuming: bool = False
    ) -> None:
        """With `resuming`, the weights mean nothing until `resume`."""
        model = cluster.together(lambda: new_networks(config, resuming))
        state, frozen = initial_state(model, frozen_parts(config))
        everywhere, self._split = shardings(devices)
        self._layout = (state_shardings(state, devices, config.shard), everywhere)
        self.state, self.frozen = cluster.place((state, frozen), self._layout)
        constants = Constants.of(config)
        self._terms = [name for name, weight in constants.tuning.weights.items() if weight]
        self.constants = cluster.place(constants, everywhere)
        skeletons = Skeleton.of(model), Skeleton.of(model.depth)
        programs = _programs(
            *skeletons,
            _compiled_in(config, devices),
            tuple(devices),
            (*LOSSES.values(), *ADDED_TERMS.values()),
        )
        self.pure_step, self.jitted_step, self._gradient_norm, self._predictor = programs

    def resume(self, workdir: Path, warn: Callable[[str], None]) -> int:
        """Takes the newest sound checkpoint, which only the leader reads. Returns its step."""
        arrays = cluster.whole((self.state, self.frozen))
        stored = cluster.together(
            lambda: (
                checkpoints.restore_newest(workdir, *arrays, warn) if cluster.leads() else arrays
            )
        )
        self.state, self.frozen = cluster.place(cluster.from_leader(stored), self._layout)
        return int(self.state.step)

    def advance(self, batch: dict[str, np.ndarray]) -> tuple[Arrays, Arrays]:
        """Queues one update without waiting for it. Returns its scalars and pictures.

        `batch` is this process's share.
        """
        self.state, scalars, pictures = self.jitted_step(
            self.state, self.frozen, self._spread(batch), self.constants
        )
        return scalars, pictures

    def term_gradients(self, batch: dict[str, np.ndarray]) -> Arrays:
        """The norm of each weighted term's gradient on the depth encoder."""
        on_devices, tuning, norms = self._spread(batch), self.constants.tuning, {}
        for term in self._terms:
            alone = {name: weight * (name == term) for name, weight in tuning.weights.items()}
            constants = self.constants._replace(tuning=tuning._replace(weights=alone))
            norms[f"gradient_{term}"] = self._gradient_norm(
                self.state, self.frozen, on_devices, constants
            )
        return norms

    def predictor(self) -> Predictor:
        """The depth network as it is now. Valid until the next update consumes its arrays."""
        arrays = checkpoints.depth_arrays(self.state, self.frozen)
        return self._predictor.with_arrays(cluster.whole(arrays))

    def _spread(self, batch: dict[str, np.ndarray]) -> Arrays:
        return {k: jax.make_array_from_process_local_data(self._split, v) for k, v in batch.items()}
