"""From a data spec, `[KIND:]PATH[,option=value]` or `synthetic`, to its reader."""

import dataclasses
import inspect
import os
import re
import typing
from collections.abc import Callable
from pathlib import Path

from jaxdepth.data.samples import Dataset
from jaxdepth.data.sources.bags.reader import open_bag
from jaxdepth.data.sources.kitti.corrupted import KittiC
from jaxdepth.data.sources.kitti.reader import Kitti
from jaxdepth.data.sources.packed import Packed
from jaxdepth.data.sources.rgbd import dense, diode, folders, ibims, nyu, sunrgbd, tfds, tum
from jaxdepth.data.sources.synthetic import Synthetic
from jaxdepth.data.sources.video.options import Options
from jaxdepth.data.sources.video.reader import Video
from jaxdepth.formats.clips import is_video
from jaxdepth.formats.units import positive
from jaxdepth.runtime.errors import InputError, unknown
from jaxdepth.runtime.locations import location

# Each takes a path, and its options as keywords of text.
READERS: dict[str, Callable[..., Dataset]] = {
    "bag": open_bag,
    "dense": dense.open_dense,
    "diode": diode.open_diode,
    "ibims": ibims.open_ibims,
    "kitti": Kitti,
    "kitti_c": KittiC,
    "nyu": nyu.open_nyu,
    "packed": Packed,
    "rgbd": folders.open_folders,
    "sunrgbd": sunrgbd.open_sunrgbd,
    "tfds": tfds.open_tfds,
    "tum": tum.open_tum,
}
_BUILT_IN = frozenset(READERS)


class _Repeated(InputError):
    pass


def open_dataset(spec: str) -> Dataset:
    if spec == "synthetic":
        return Synthetic()
    kind, colon, place = spec.partition(":")
    if kind not in READERS or not colon:
        return _open_video(spec)
    if not place:
        raise InputError(f"'{spec}' is not a data spec. Write {kind}:PATH.")
    if place.startswith("//"):
        raise InputError(f"Name the kind of data before the bucket, as in kitti:{spec}.")
    path, options = _split_options(place)
    _, *parameters = inspect.signature(READERS[kind]).parameters.values()
    choices = {parameter.name: typing.get_args(parameter.annotation) for parameter in parameters}
    _check_options(f"{kind}:", options, choices)
    return READERS[kind](path, **options)


def _open_video(spec: str) -> Video:
    """A plain path. A folder in a bucket says `video:`, lest a data set be searched for videos."""
    kind, colon, place = spec.partition(":")
    if not spec:
        raise InputError("The data spec is empty. Give the path of a video, or KIND:PATH.")
    if place.startswith("//") and not is_video(Path(spec.partition(",")[0])):
        raise InputError(f"Name the kind of data before the bucket, as in kitti:{spec}.")
    try:
        path, options = _split_options(place if colon and kind == "video" else spec)
    except _Repeated:
        raise
    except InputError as error:
        if colon and kind != "video" and kind.isidentifier() and not place.startswith("//"):
            raise unknown("kind of data", kind, READERS) from None
        raise InputError(
            f"{error} A data spec is the path of a video or of a folder, the word synthetic, or "
            f"KIND:PATH, where KIND is one of {', '.join(READERS)}."
        ) from None
    _check_options(
        "video",
        options,
        {field.name: typing.get_args(field.type) for field in dataclasses.fields(Options)},
    )
    return Video(path, None, **options)


def _split_options(place: str) -> tuple[Path, dict[str, str]]:
    """A path may itself hold commas."""
    spec, options = place, {}
    while not _exists(path := location(place)):
        if not (match := re.fullmatch(r"(.+),(\w+)=(.*)", place)):
            raise InputError(f"The data path {path} does not exist.")
        if match[2] in options:
            raise _Repeated(f"The option {match[2]} is given twice in {spec}. Keep one.")
        place, options[match[2]] = match[1], match[3]
    return path, options


def _exists(path: Path) -> bool:
    """With its options still on it, a path can be too long to ask about."""
    return all(len(os.fsencode(part)) < 256 for part in path.parts) and path.exists()


def _check_options(kind: str, options: dict[str, str], choices: dict[str, tuple[str, ...]]) -> None:
    for name, value in options.items():
        if not choices:
            raise InputError(f"{kind} takes no options, and was given {name}={value}.")
        if name not in choices:
            raise unknown(f"option of {kind}", name, choices)
        if choices[name] and value not in choices[name]:
            raise InputError(f"{name} must be {' or '.join(choices[name])}, not '{value}'.")


def built_in_options(spec: str) -> dict[str, str]:
    """A spec's options, though its path be gone. Those of a user's reader mean nothing to us."""
    if spec.partition(":")[0] in READERS.keys() - _BUILT_IN:
        return {}
    return dict(re.findall(r",(\w+)=(.*?)(?=,\w+=|$)", spec))


def split_weight(spec: str) -> tuple[str, float]:
    """A source of a mixture, and its `weight=`. A reader that has such an option keeps it."""
    kind, _, place = spec.partition(":")
    if kind in READERS and "weight" in inspect.signature(READERS[kind]).parameters:
        return spec, 1.0
    if not (found := list(re.finditer(r",weight=([^,/]*)(?=,\w+=|$)", spec))):
        return spec, 1.0
    if _exists(location(place if kind in (*READERS, "video") else spec)):
        return spec, 1.0  # it is a part of the path
    if len(found) > 1:
        raise InputError(f"The option weight is given twice in {spec}. Keep one.")
    return spec[: found[0].start()] + spec[found[0].end() :], positive("weight", found[0][1])
