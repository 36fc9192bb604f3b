"""What a MODEL argument names: a work folder, a checkpoint, a file, or a `transformers` model."""

import atexit
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import safetensors.numpy

from jaxdepth.models.arrays import Arrays, under
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.hub import NotServed, hub_file
from jaxdepth.runtime.locations import in_bucket, location
from jaxdepth.storage import checkpoints
from jaxdepth.storage.buckets import download, remote_files
from jaxdepth.storage.model_file import FILE, read_model_record
from jaxdepth.storage.transformers_folder import (
    FILES,
    is_transformers,
    read_folder_arrays,
    read_folder_record,
)


def find_model(model: str | Path) -> Path:
    """The file, the checkpoint or the folder. One in a bucket or on the hub is copied here."""
    path = local_copy(location(model))
    if _is_hub_name(str(model)):
        return _from_hub(str(model))
    if is_transformers(path):
        return path
    if (path / FILE).is_file() and not checkpoints.saved_steps(path):
        return path / FILE
    return path if path.is_file() else checkpoints.find_checkpoint(path)


def _is_hub_name(name: str) -> bool:
    """OWNER/MODEL. Inside a folder that exists, it is more likely a mistyped path."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or Path(name).exists():
        return False
    return name.startswith("depth-anything/") or not Path(name).parent.exists()


def _from_hub(name: str) -> Path:
    """What is not a depth model is refused before its weights are fetched."""
    try:
        read_folder_record(folder := hub_file(name, FILES[0]).parent)
        if any(hub_file(name, file).parent != folder for file in FILES[1:]):
            raise NotServed("its cached files are of two revisions: run `hf download` on it.")
    except NotServed as error:
        raise InputError(
            f"{name} does not exist here, and {error} Check the name and the network, or download "
            "the model elsewhere and give its folder."
        ) from error
    return folder


def local_copy(path: Path) -> Path:
    """`path`, or until this process ends, a copy of it with no checkpoint but the newest."""
    if not in_bucket(path):
        return path
    local = Path(tempfile.mkdtemp(prefix="jaxdepth-"))
    atexit.register(shutil.rmtree, local, ignore_errors=True)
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
    if is_transformers(model):
        return read_folder_record(model)
    return read_model_record(model) if model.is_file() else checkpoints.checkpoint_record(model)


def read_depth(model: Path) -> Arrays:
    """The arrays of the depth network, under its own names."""
    if is_transformers(model):
        return read_folder_arrays(model)
    if model.is_file():
        return under("depth", read_all(model))
    return checkpoints.read_item(model, "model")


def read_all(model: Path) -> dict[str, Any]:
    """The arrays of every trained network, which leaves out the teacher and the starting model."""
    if is_transformers(model):
        return {f"depth.{name}": array for name, array in read_folder_arrays(model).items()}
    if model.is_file():
        return safetensors.numpy.load_file(model)
    arrays = checkpoints.all_arrays(checkpoints.read_items(model))
    return {name: array for name, array in arrays.items() if not name.startswith("start.")}
