"""What a MODEL argument names: a work folder, one of its checkpoints, or a safetensors file."""

import atexit
import copy
import shutil
import tempfile
from pathlib import Path
from typing import Any

import safetensors.numpy
from flax import nnx
from ml_collections import ConfigDict

from jaxdepth.errors import InputError
from jaxdepth.export.portable import FILE, read_model_record
from jaxdepth.locations import in_bucket, location
from jaxdepth.models.arrays import Arrays, check_shapes
from jaxdepth.objectives.methods import METHODS
from jaxdepth.training import checkpoints
from jaxdepth.training.mirror import bucket_errors, download, remote_files
from jaxdepth.training.state import frozen_parts, initial_state


def find_model(model: str | Path) -> Path:
    """The file or the checkpoint. One in a bucket is copied to the disk."""
    path = local_copy(location(model))
    if (path / FILE).is_file() and not checkpoints.saved_steps(path):
        return path / FILE
    return path if path.is_file() else checkpoints.find_checkpoint(path)


def local_copy(path: Path) -> Path:
    """`path`, or until this process ends, a copy of it with no checkpoint but the newest."""
    if not in_bucket(path):
        return path
    local = Path(tempfile.mkdtemp(prefix="jaxdepth-"))
    atexit.register(shutil.rmtree, local, ignore_errors=True)
    with bucket_errors(path):
        if path.is_file():
            download(path.parent, [path.name], local)
            return local / path.name
        names = remote_files(path)
        if not {"config.json", "record/metadata", FILE} & set(names):
            raise InputError(f"{path} is not a work folder, a checkpoint or a safetensors model.")
        steps = [name.split("/")[1] for name in names if name.startswith("checkpoints/")]
        newest = f"checkpoints/{max(filter(str.isdecimal, steps), key=int, default='')}/"
        others = ("checkpoints/", "damaged/", "events.", "plugins/")
        wanted = [name for name in names if name.startswith(newest) or not name.startswith(others)]
        download(path, wanted, local / path.name)
    return local / path.name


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
