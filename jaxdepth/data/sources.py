"""From a data spec, `KIND:PATH` or `synthetic`, to its reader."""

from collections.abc import Callable
from pathlib import Path

from jaxdepth.data.kitti.reader import Kitti
from jaxdepth.data.samples import Dataset
from jaxdepth.data.synthetic import Synthetic
from jaxdepth.errors import InputError, unknown

READERS: dict[str, Callable[[Path], Dataset]] = {"kitti": Kitti}


def open_dataset(spec: str) -> Dataset:
    if spec == "synthetic":
        return Synthetic()
    kind, colon, location = spec.partition(":")
    if not (colon and location):
        raise InputError(f"'{spec}' is not a data spec. Write kitti:PATH, or the word synthetic.")
    if kind not in READERS:
        raise unknown("kind of data", kind, READERS)
    path = Path(location).expanduser()  # a shell does not expand the ~ in kitti:~/data
    if not path.exists():
        raise InputError(f"The data path {path} does not exist.")
    return READERS[kind](path)
