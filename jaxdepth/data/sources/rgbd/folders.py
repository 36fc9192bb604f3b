"""A user's own images and depth: paired by name in two folders, or by CSV lists."""

import dataclasses
import math
import re
from collections.abc import Collection as Container
from pathlib import Path
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from jaxdepth.data.samples import Scoring
from jaxdepth.data.sources.rgbd.collection import ALL, INDOORS, Collection, Entry, pair
from jaxdepth.data.sources.rgbd.layouts import Layout, find_layout, paired_layout
from jaxdepth.data.sources.rgbd.pair_lists import read_pairs
from jaxdepth.data.sources.rgbd.sequence import RgbdSequence
from jaxdepth.formats import label_files
from jaxdepth.formats.images import SUFFIXES
from jaxdepth.formats.label_files import read_stored, refuse_8_bit
from jaxdepth.formats.listing import left_out, visible
from jaxdepth.formats.text import read_lines
from jaxdepth.formats.units import metres_per_step
from jaxdepth.runtime.errors import InputError

_IMAGES, _DEPTHS = ("images", "image", "rgb", "color"), ("depth", "depths")
SPLITS = {
    **{"train": "train", "training": "train", "test": "test", "testing": "test"},
    **{"val": "val", "valid": "val", "validation": "val"},
}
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


def open_folders(
    root: Path,
    *,
    unit: str = "",
    max_depth: str = "",
    frames: str = "",
    camera: str = "",
    camera_id: str = "",
    rectified: Literal["true", "false"] = "false",
    trust_camera: Literal["true", "false"] = "false",
    fov: str = "",
    poses: str = "",
    poses_as: Literal["camera_to_world", "world_to_camera", "positions"] = "camera_to_world",
    pose_unit: str = "",
    start: str = "",
    fps: str = "",
    mask: str = "",
) -> Collection:
    """Holes are 0, negative, NaN, infinite, or 65535 in a 16-bit file."""
    options = {"frames": frames, "camera": camera, "camera_id": camera_id, "fov": fov, "mask": mask}
    options |= {"poses": poses, "unit": pose_unit, "start": start, "fps": fps}
    places = _split_places(root)
    layout = None if places else find_layout(root)
    if layout is None and any(options.values()):
        layout = _one_recording(root, places)
    unit = unit or (layout.unit if layout else "")
    if not unit:
        raise InputError(
            f"State the unit of the depth files: rgbd:{root},unit=mm. It is m, cm, mm, or the "
            "metres in one step, such as 0.0002."
        )
    scale = np.float32(metres_per_step(unit))

    def decode(path: Path) -> Float[np.ndarray, "h w"]:
        refuse_8_bit(values := read_stored(path), path)
        with np.errstate(over="ignore"):  # a huge number becomes a hole
            return np.where(values == 65535, 0, values.astype(np.float32) * scale)

    def read_list(file: Path) -> list[Entry]:
        listed = read_pairs(file, root)
        notes.extend(listed.notes)
        return [pair(root, *paths, decode) for paths in listed.pairs]

    def entries(place: Path) -> list[Entry]:
        if place.is_file():
            return read_list(place)
        return [pair(root, *paths, decode) for paths in _pairs_by_name(place)]

    if layout:
        options |= {"rectified": rectified, "trust_camera": trust_camera, "poses_as": poses_as}
        rest: dict[str, Any] = {"hint": unit_hint(float(scale)), "stated_cap": bool(max_depth)}
        return RgbdSequence(root, layout, decode, scoring(max_depth), options, **rest)
    notes: list[str] = []
    splits = {name: entries(place) for name, place in places.items()}
    if not any(splits.values()):
        splits = {ALL: entries(root)}
    if not any(place.is_file() for place in places.values()):  # a list is the user's own choice
        used = {file for each in splits.values() for entry in each for file in entry.files}
        others = [f for f in visible(root, "**/*") if f not in used and _matters(f, root)]
        notes += left_out(root, others, "they are no image or label in a folder that is read")
    return Collection(
        root,
        splits,
        scoring(max_depth),
        layout=_LAYOUT,
        read_list=read_list,
        notes=notes,
        hint=unit_hint(float(scale)),
        stated_cap=bool(max_depth),
    )


def _one_recording(root: Path, splits: dict[str, Path]) -> Layout:
    if splits:
        raise InputError(
            f"{root} has splits, and camera=, poses= and frames= describe one recording. Name the "
            "folder that holds its images/ and depth/."
        )
    return paired_layout(_folder(root, _IMAGES), _folder(root, _DEPTHS), "")


def unit_hint(scale: float) -> str:
    """What to write instead, for labels that come out implausible."""
    if scale > 1:
        return f"unit is the metres in one step: for {scale:g} steps a metre, unit={1 / scale:g}."
    return "If the depth is true, state its range with max_depth=METRES."


def _split_places(root: Path) -> dict[str, Path]:
    """Each split's CSV list, or else its folder, or else its text list, by any usual name."""
    found: dict[str, Path] = {}
    for suffix in (".csv", "", ".txt"):
        these: dict[str, Path] = {}
        for path in visible(root, "*"):
            name = path.name.lower()
            split = SPLITS.get(name.removesuffix(suffix)) if name.endswith(suffix) else None
            if not split or split in found or (path.is_dir() and not _pairs_by_name(path)):
                continue
            if suffix == ".txt" and not _lists_pairs(path):
                continue
            if these.setdefault(split, path) != path:
                raise InputError(f"Both {these[split]} and {path} are the {split} split. Keep one.")
        found |= these
    return {name: found[name] for name in ("train", "val", "test") if name in found}


def _lists_pairs(file: Path) -> bool:
    """A train.txt may be another tool's list of bare names."""
    return any(len(re.findall(r"\.[A-Za-z]{3}", line)) > 1 for _, line in read_lines(file))


def _matters(file: Path, root: Path) -> bool:
    """Whether it could be an image or a label, as a README could not."""
    folders = {part.lower() for part in file.relative_to(root).parts[:-1]}
    known = file.suffix.lower() in (*SUFFIXES, *label_files.SUFFIXES)
    return (known or bool(folders & {*_IMAGES, *_DEPTHS})) and not file.is_dir()


def _pairs_by_name(place: Path) -> list[tuple[Path, Path]]:
    """A file without a partner is paired with the path that is missing, for the checks to name."""
    image_folder, images = _by_name(place, _IMAGES, SUFFIXES)
    depth_folder, depths = _by_name(place, _DEPTHS, label_files.SUFFIXES)
    return [
        (images.get(name, image_folder / f"{name}.*"), depths.get(name, depth_folder / f"{name}.*"))
        for name in sorted(images.keys() | depths.keys())
    ]


def _folder(place: Path, names: tuple[str, ...]) -> Path:
    folders = [path for path in visible(place, "*") if path.name.lower() in names and path.is_dir()]
    if len(folders) > 1:
        raise InputError(f"Both {folders[0]} and {folders[1]} exist. Keep one, or write train.csv.")
    return folders[0] if folders else place / names[0]


def _by_name(
    place: Path, names: tuple[str, ...], suffixes: Container[str]
) -> tuple[Path, dict[str, Path]]:
    folder = _folder(place, names)
    files: dict[str, Path] = {}
    for file in visible(folder, "**/*", suffixes):
        name = file.relative_to(folder).with_suffix("").as_posix()
        if files.setdefault(name, file) != file:
            raise InputError(f"{files[name]} and {file} have one name. Keep one of them.")
    return folder, files
