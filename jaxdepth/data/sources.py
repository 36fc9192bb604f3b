"""From a data spec, `KIND:PATH[,option=value]` or `synthetic`, to its reader."""

import inspect
import re
import typing
from collections.abc import Callable

from jaxdepth.data.kitti.corrupted import KittiC
from jaxdepth.data.kitti.reader import Kitti
from jaxdepth.data.rgbd import dense, diode, folders, ibims, nyu, sunrgbd, tfds, tum
from jaxdepth.data.samples import Dataset
from jaxdepth.data.synthetic import Synthetic
from jaxdepth.errors import InputError, unknown
from jaxdepth.locations import location

# Each takes a path, and its options as keywords of text.
READERS: dict[str, Callable[..., Dataset]] = {
    "dense": dense.open_dense,
    "diode": diode.open_diode,
    "ibims": ibims.open_ibims,
    "kitti": Kitti,
    "kitti_c": KittiC,
    "nyu": nyu.open_nyu,
    "rgbd": folders.open_folders,
    "sunrgbd": sunrgbd.open_sunrgbd,
    "tfds": tfds.open_tfds,
    "tum": tum.open_tum,
}


def open_dataset(spec: str) -> Dataset:
    if spec == "synthetic":
        return Synthetic()
    kind, colon, place = spec.partition(":")
    if not (colon and place):
        raise InputError(
            f"'{spec}' is not a data spec. Write the word synthetic, or KIND:PATH, where KIND is "
            f"one of {', '.join(READERS)}."
        )
    if place.startswith("//"):
        raise InputError(f"Name the kind of data before the bucket, as in kitti:{spec}.")
    if kind not in READERS:
        raise unknown("kind of data", kind, READERS)
    options = {}
    # A path may itself hold commas.
    while not (path := location(place)).exists():
        if not (match := re.fullmatch(r"(.+),(\w+)=(.*)", place)):
            raise InputError(f"The data path {path} does not exist.")
        place, options[match[2]] = match[1], match[3]
    _check_options(kind, options)
    return READERS[kind](path, **options)


def _check_options(kind: str, options: dict[str, str]) -> None:
    _, *parameters = inspect.signature(READERS[kind]).parameters.values()
    choices = {parameter.name: typing.get_args(parameter.annotation) for parameter in parameters}
    for name, value in options.items():
        if not choices:
            raise InputError(f"{kind}: takes no options, and was given {name}={value}.")
        if name not in choices:
            raise unknown(f"option of {kind}:", name, choices)
        if choices[name] and value not in choices[name]:
            raise InputError(f"{name} must be {' or '.join(choices[name])}, not '{value}'.")
