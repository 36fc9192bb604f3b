"""What a MODEL argument names: a work folder, one of its checkpoints, or a safetensors file."""

import atexit
import shutil
import tempfile
from pathlib import Path
from typing import Any

import safetensors.numpy

from jaxdepth.models.arrays import Arrays, under
from jaxdepth.storage import checkpoints
from jaxdepth.storage.buckets import bucket_errors, download, remote_files
from jaxdepth.storage.model_file import FILE, read_model_record
from jaxdepth.system.errors import InputError
from jaxdepth.system.locations import in_bucket, location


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


def read_depth(model: Path) -> Arrays:
    """The arrays of the depth network, under its own names."""
    if model.is_file():
        return under("depth", read_all(model))
    return checkpoints.read_item(model, "model")


def read_all(model: Path) -> dict[str, Any]:
    """The arrays of every stored network. The teacher is never among them."""
    if model.is_file():
        return safetensors.numpy.load_file(model)
    return checkpoints.all_arrays(checkpoints.read_items(model))
