"""What a MODEL argument names: a work folder, one of its checkpoints, or a safetensors file."""

import copy
from pathlib import Path
from typing import Any

import safetensors.numpy
from flax import nnx
from ml_collections import ConfigDict

from jaxdepth.export.portable import FILE, read_model_record
from jaxdepth.models.arrays import Arrays, check_shapes
from jaxdepth.objectives.methods import METHODS
from jaxdepth.training import checkpoints
from jaxdepth.training.state import frozen_parts, initial_state


def find_model(model: str | Path) -> Path:
    """The file or the checkpoint."""
    path = Path(model).expanduser()
    if (path / FILE).is_file() and not checkpoints.saved_steps(path):
        return path / FILE
    return path if path.is_file() else checkpoints.find_checkpoint(path)


def model_record(model: Path) -> dict[str, Any]:
    return read_model_record(model) if model.is_file() else checkpoints.checkpoint_record(model)


def read_depth(model: Path, like: Arrays) -> Arrays:
    """The arrays of the depth network, under its own names."""
    if not model.is_file():
        return checkpoints.read_item(model, "model", like)
    arrays = {k.removeprefix("depth."): v for k, v in read_all(model).items() if k[:6] == "depth."}
    check_shapes(arrays, like, str(model))
    return arrays


def read_all(model: Path) -> dict[str, Any]:
    """The arrays of every stored network. The teacher is never among them."""
    if model.is_file():
        return safetensors.numpy.load_file(model)
    config = without_downloads(ConfigDict(model_record(model)["settings"]), "encoder pose teacher")
    networks = nnx.eval_shape(lambda: METHODS[config.objective].model(config, nnx.Rngs(0)))
    state, frozen = checkpoints.restore(model, *initial_state(networks, frozen_parts(config)))
    return {k: v for k, v in (state.params | state.stats | frozen).items() if k[:8] != "teacher."}


def without_downloads(config: ConfigDict, parts: str) -> ConfigDict:
    """A copy that builds these networks at random, since stored arrays will replace theirs."""
    config = copy.deepcopy(config)
    for part in parts.split():
        if part in config:
            config[part].weights = "random"
    return config
