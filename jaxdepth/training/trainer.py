"""A model on its devices, with the compiled functions that advance and examine it."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxdepth.evaluation.predictor import Predictor
from jaxdepth.kernels import choice
from jaxdepth.models.arrays import Arrays, Skeleton
from jaxdepth.objectives.methods import METHODS
from jaxdepth.training import checkpoints
from jaxdepth.training.starting import new_networks
from jaxdepth.training.state import frozen_parts, initial_state, shardings
from jaxdepth.training.step import Constants, TrainStep, jit_step


class _Programs(NamedTuple):
    pure_step: TrainStep
    step: jax.stages.Wrapped
    gradient_norm: jax.stages.Wrapped
    predictor: Predictor


@functools.lru_cache(maxsize=1)
def _programs(
    model: Skeleton[Any], depth: Skeleton[Any], settings: str, devices: tuple[jax.Device, ...]
) -> _Programs:
    """Runs in a row that differ only in their `Constants` share what the first one compiled."""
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
        self, config: ConfigDict, devices: Sequence[jax.Device], checkpoint: Path | None = None
    ) -> None:
        model = new_networks(config, resuming=checkpoint is not None)
        state, frozen = initial_state(model, frozen_parts(config))
        if checkpoint:
            state, frozen = checkpoints.restore(checkpoint, state, frozen)
        everywhere, self._split = shardings(devices)
        self.state, self.frozen = jax.device_put((state, frozen), everywhere)
        constants = Constants.of(config)
        self._terms = [name for name, weight in constants.tuning.weights.items() if weight]
        self.constants = jax.device_put(constants, everywhere)
        skeletons = Skeleton.of(model), Skeleton.of(model.depth)
        programs = _programs(*skeletons, _compiled_in(config, devices), tuple(devices))
        self.pure_step, self.jitted_step, self._gradient_norm, self._predictor = programs

    def advance(self, batch: dict[str, np.ndarray]) -> tuple[Arrays, Arrays]:
        """Queues one update without waiting for it. Returns its scalars and pictures."""
        self.state, scalars, pictures = self.jitted_step(
            self.state, self.frozen, jax.device_put(batch, self._split), self.constants
        )
        return scalars, pictures

    def term_gradients(self, batch: dict[str, np.ndarray]) -> Arrays:
        """The norm of each weighted term's gradient on the depth encoder."""
        on_devices, tuning, norms = jax.device_put(batch, self._split), self.constants.tuning, {}
        for term in self._terms:
            alone = {name: weight * (name == term) for name, weight in tuning.weights.items()}
            constants = self.constants._replace(tuning=tuning._replace(weights=alone))
            norms[f"gradient_{term}"] = self._gradient_norm(
                self.state, self.frozen, on_devices, constants
            )
        return norms

    def predictor(self) -> Predictor:
        """The depth network as it is now. Valid until the next update consumes its arrays."""
        return self._predictor.with_arrays(checkpoints.depth_arrays(self.state, self.frozen))
