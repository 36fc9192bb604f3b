"""A model on its devices, with the compiled functions that advance and examine it."""

import copy
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from flax import nnx
from ml_collections import ConfigDict

from jaxdepth.evaluation.predictor import Predictor
from jaxdepth.kernels import choice
from jaxdepth.models.arrays import Arrays, Skeleton
from jaxdepth.objectives import structure
from jaxdepth.training import checkpoints
from jaxdepth.training.state import initial_state, shardings
from jaxdepth.training.step import Constants, TrainStep, jit_step


class Trainer:
    """Holds the state between calls of the pure step."""

    def __init__(
        self, config: ConfigDict, devices: Sequence[jax.Device], checkpoint: Path | None = None
    ) -> None:
        config = copy.deepcopy(config)
        config.dtype = choice.precision(config.dtype, devices)
        model = structure.StructureModel(config, nnx.Rngs(config.seed))
        state, frozen = initial_state(model, structure.frozen_parts(config))
        if checkpoint:
            state, frozen = checkpoints.restore(checkpoint, state, frozen)
        everywhere, self._split = shardings(devices)
        self.state, self.frozen = jax.device_put((state, frozen), everywhere)
        self.constants = jax.device_put(Constants.of(config), everywhere)
        self.pure_step = TrainStep(Skeleton.of(model), structure.objective, config)
        self.jitted_step = jit_step(self.pure_step, devices)
        self._gradient_norm = choice.jit(self.pure_step.encoder_gradient_norm, devices)
        size = (config.height, config.width)
        self._predictor = Predictor(Skeleton.of(model.depth), {}, size, metric=False)

    def advance(self, batch: dict[str, np.ndarray]) -> tuple[Arrays, Arrays]:
        """Queues one update without waiting for it. Returns its scalars and pictures."""
        self.state, scalars, pictures = self.jitted_step(
            self.state, self.frozen, jax.device_put(batch, self._split), self.constants
        )
        return scalars, pictures

    def term_gradients(self, batch: dict[str, np.ndarray]) -> Arrays:
        """The norm of each weighted term's gradient on the depth encoder."""
        on_devices, weights, norms = jax.device_put(batch, self._split), self.constants.weights, {}
        for term in (name for name, weight in self.pure_step.config.loss.items() if weight):
            alone = {name: weight * (name == term) for name, weight in weights.items()}
            norms[f"gradient_{term}"] = self._gradient_norm(
                self.state, self.frozen, on_devices, self.constants._replace(weights=alone)
            )
        return norms

    def predictor(self) -> Predictor:
        """The depth network as it is now. Valid until the next update consumes its arrays."""
        return self._predictor.with_arrays(checkpoints.depth_arrays(self.state, self.frozen))
