"""A user's own images and depth: paired by name in two folders, or by CSV lists."""

import dataclasses
import math
from collections.abc import Collection as Container
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxdepth.data.images import SUFFIXES
from jaxdepth.data.labels import metres_per_step, read_stored, refuse_8_bit
from jaxdepth.data.rgbd.collection import ALL, INDOORS, Collection, Entry, pair
from jaxdepth.data.rgbd.listing import read_pairs, visible
from jaxdepth.data.samples import Scoring
from jaxdepth.errors import InputError

_IMAGES, _DEPTHS = ("images", "image", "rgb", "color"), ("depth", "depths")
_DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".npy")
_LAYOUT = "images/NAME.jpg with depth/NAME.png, folders train/ and test/ of those, or train.csv"


def scoring(max_depth: str) -> Scoring:
    """The protocol for data that has none: every pixel up to a cap, 80 m unless given."""
    try:
        cap = float(max_depth or 80)
    except ValueError:
        cap = 0
    if not INDOORS.min_depth < cap < math.inf:
        raise InputError(f"max_depth must be a distance in metres, not '{max_depth}'.")
    return dataclasses.replace(INDOORS, max_depth=cap)


def open_folders(root: Path, *, unit: str = "", max_depth: str = "") -> Collection:
    """Holes are 0, negative, NaN, infinite, or 65535 in a 16-bit file."""
    if not unit:
        raise InputError(
            f"State the unit of the depth files: rgbd:{root},unit=mm. It is m, cm, mm, or the "
            "metres in one step, such as 0.0002."
        )
    scale = np.float32(metres_per_step(unit))

    def decode(path: Path) -> Float[np.ndarray, "h w"]:
        refuse_8_bit(values := read_stored(path), path)
        return np.where(values == 65535, 0, values.astype(np.float32) * scale)

    def read_list(file: Path) -> list[Entry]:
        return [pair(root, *paths, decode) for paths in read_pairs(file, root)]

    def entries(place: Path) -> list[Entry]:
        if (file := place.with_name(f"{place.name}.csv")).is_file():
            return read_list(file)
        return [pair(root, *paths, decode) for paths in _pairs_by_name(place)]

    splits = {name: entries(root / name) for name in ("train", "val", "test")}
    if not any(splits.values()):
        splits = {ALL: [pair(root, *paths, decode) for paths in _pairs_by_name(root)]}
    return Collection(root, splits, scoring(max_depth), layout=_LAYOUT, read_list=read_list)


def _pairs_by_name(place: Path) -> list[tuple[Path, Path]]:
    """A file without a partner is paired with the path that is missing, for the checks to name."""
    image_folder, images = _by_name(place, _IMAGES, SUFFIXES)
    depth_folder, depths = _by_name(place, _DEPTHS, _DEPTH_SUFFIXES)
    return [
        (images.get(name, image_folder / f"{name}.*"), depths.get(name, depth_folder / f"{name}.*"))
        for name in sorted(images.keys() | depths.keys())
    ]


def _by_name(
    place: Path, names: tuple[str, ...], suffixes: Container[str]
) -> tuple[Path, dict[str, Path]]:
    folders = [path for path in visible(place, "*") if path.name.lower() in names and path.is_dir()]
    if len(folders) > 1:
        raise InputError(f"Both {folders[0]} and {folders[1]} exist. Keep one, or write train.csv.")
    folder = folders[0] if folders else place / names[0]
    files: dict[str, Path] = {}
    for file in visible(folder, "**/*", suffixes):
        name = file.relative_to(folder).with_suffix("").as_posix()
        if files.setdefault(name, file) != file:
            raise InputError(f"{files[name]} and {file} have one name. Keep one of them.")
    return folder, files
