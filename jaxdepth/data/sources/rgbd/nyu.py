"""NYU Depth v2, as DenseDepth's lists, BTS's folders, the official `.mat` or FastDepth's h5."""

import collections
import dataclasses
import functools
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float

from jaxdepth.data.samples import Labelled
from jaxdepth.data.sources.rgbd.collection import ALL, INDOORS, Collection, Entry, pair
from jaxdepth.data.sources.rgbd.folders import SPLITS
from jaxdepth.data.sources.rgbd.pair_lists import read_pairs
from jaxdepth.formats.label_files import read_16_bit, read_stored
from jaxdepth.formats.listing import left_out, visible
from jaxdepth.runtime.errors import InputError, explain
from jaxdepth.runtime.locations import in_bucket

SCORING = dataclasses.replace(INDOORS, crop=(45 / 480, 471 / 480, 41 / 640, 601 / 640))  # Eigen's
_LAYOUT = "data/nyu2_train.csv, nyu_depth_v2_labeled.mat, rgb_N.jpg with sync_depth_N.png, or *.h5"
_MAT = "nyu_depth_v2_labeled.mat"
# FastDepth calls the 654 official test frames `val`.
_FOLDERS = {name: "train" if split == "train" else "test" for name, split in SPLITS.items()}
_FOLDERS["sync"] = "train"
Splits = dict[str, list[Entry]]


def open_nyu(path: Path, *, depth: Literal["raw", "filled"] = "raw") -> Collection:
    """`depth` chooses between the two labels of the `.mat` file. The other forms have one."""
    if path.is_file() or (path / _MAT).is_file():
        splits = _mat(path if path.is_file() else path / _MAT, depth)
        return Collection(path, splits, SCORING, layout=_LAYOUT)
    notes: list[str] = []
    if lists := visible(path, "nyu2_*.csv") or visible(path, "data/nyu2_*.csv"):
        read_list = functools.partial(_densedepth, lists[0].parent, notes)
        splits = {file.stem.removeprefix("nyu2_"): read_list(file) for file in lists}
        return Collection(path, splits, SCORING, layout=_LAYOUT, read_list=read_list, notes=notes)
    entries = _bts(path) or [_h5(path, file) for file in visible(path, "**/*.h5")]
    read_list = functools.partial(_listed, path, entries, notes)
    splits = collections.defaultdict(list)
    for entry in entries:
        folders = [_FOLDERS[part] for part in entry.name.lower().split("/") if part in _FOLDERS]
        splits[folders[-1] if folders else ALL].append(entry)
    if ALL in splits and (listed := _split_by_lists(path, entries, read_list, notes)):
        splits = listed
    if len(splits) > 1 and ALL in splits:
        raise InputError(
            f"{splits[ALL][0].source}: this frame is in neither a train nor a test folder, while "
            "others are. Move it, or name a folder that holds one layout."
        )
    return Collection(path, splits, SCORING, layout=_LAYOUT, read_list=read_list, notes=notes)


def _split_by_lists(
    root: Path, entries: list[Entry], read_list: Callable[[Path], list[Entry]], notes: list[str]
) -> Splits:
    """From files such as `nyudepthv2_test_files_with_gt.txt`. No test frame ever trains."""
    splits = {}
    for split in ("train", "test"):
        named = visible(root, "*", (".txt", ".csv"))
        files = [f for f in named if split in re.findall("[a-z]+", f.stem.lower())]
        if len(files) > 1:
            raise InputError(f"Both {files[0]} and {files[1]} list the {split} frames. Keep one.")
        if files:
            splits[split] = read_list(files[0])
    if not splits:
        return {}
    tested = {entry.name for entry in splits.get("test", [])}
    training = splits.get("train", entries)
    kept = [entry for entry in training if entry.name not in tested]
    if "train" in splits and len(kept) < len(training):
        notes.append(f"Left out {len(training) - len(kept)} training lines: they are test frames.")
    used = tested | {entry.name for entry in kept}
    notes += left_out(root, [e.files[0] for e in entries if e.name not in used], "no list has them")
    return splits | {"train": kept}


def _listed(root: Path, entries: list[Entry], notes: list[str], file: Path) -> list[Entry]:
    """Each tool's list starts its paths elsewhere, so a frame is known by its scene and name."""
    known = collections.defaultdict(list)
    for entry in entries:
        known[entry.name].append(entry)
        if entry.name.count("/") > 1:
            known["/".join(entry.name.split("/")[-2:])].append(entry)
    listed, chosen = read_pairs(file, root), []
    notes += listed.notes
    for image, depth in listed.pairs:
        whole = image.relative_to(root).as_posix() if image.is_relative_to(root) else ""
        found = known[whole] or known["/".join(image.parts[-2:])] or known[image.name]
        if len(found) > 1:
            raise InputError(f"{file}: both {found[0].name} and {found[1].name} may be {image}.")
        same = found and found[0].files[-1].name == depth.name
        chosen.append(found[0] if same else pair(root, image, depth, _millimetres))
    return chosen


def _millimetres(path: Path) -> Float[np.ndarray, "h w"]:
    return read_16_bit(path) / np.float32(1000)


def _densedepth_training_label(path: Path) -> Float[np.ndarray, "h w"]:
    values = read_stored(path)
    return values * np.float32(10) / 255 if values.dtype == np.uint8 else values / np.float32(1000)


def _densedepth(folder: Path, notes: list[str], file: Path) -> list[Entry]:
    """Lines name their files from the archive's root, as `data/...`. `folder` is that `data`."""
    entries, listed = [], read_pairs(file, Path())
    notes += listed.notes
    for paths in listed.pairs:
        image, depth = (folder.joinpath(*p.parts[p.parts[0] == "data" :]) for p in paths)
        tested = file.name == "nyu2_test.csv" or "nyu2_test" in paths[1].parts
        entries.append(
            pair(folder, image, depth, _millimetres if tested else _densedepth_training_label)
        )
    return entries


def _bts(root: Path) -> list[Entry]:
    found = visible(root, "**/rgb_*.jpg") + visible(root, "**/sync_depth_*.png")
    frames = sorted({(file.parent, file.stem.rpartition("_")[2]) for file in found})
    return [
        pair(root, folder / f"rgb_{n}.jpg", folder / f"sync_depth_{n}.png", _millimetres)
        for folder, n in frames
    ]


def _h5(root: Path, file: Path) -> Entry:
    def read() -> Labelled:
        import h5py

        with h5py.File(io.BytesIO(file.read_bytes())) as stored:
            return Labelled(stored["rgb"][()].transpose(1, 2, 0), stored["depth"][()])

    return Entry(file.relative_to(root).as_posix(), (file,), read)


def _mat(file: Path, depth: str) -> Splits:
    """MATLAB's axes arrive reversed, and `splits.mat` counts from 1."""
    import h5py
    import scipy.io

    key, split_file = {"raw": "rawDepths", "filled": "depths"}[depth], file.with_name("splits.mat")
    try:
        stored = h5py.File(file.open("rb") if in_bucket(file) else file)
        images, labels = stored["images"], stored[key]
    except (OSError, KeyError) as error:
        raise InputError(
            f"{file} is not a whole {_MAT}: {explain(error)} Copy it again."
        ) from error

    def entry(n: int) -> Entry:
        return Entry(f"frame {n + 1}", (file,), lambda: Labelled(images[n].T, labels[n].T))

    if not split_file.exists():
        return {ALL: [entry(n) for n in range(len(images))]}
    try:
        lists = scipy.io.loadmat(io.BytesIO(split_file.read_bytes()))
        return {s: [entry(int(n) - 1) for n in lists[f"{s}Ndxs"].flat] for s in ("train", "test")}
    except (OSError, KeyError, ValueError, scipy.io.matlab.MatReadError) as error:
        raise InputError(
            f"Cannot read NYU's split from {split_file}: {explain(error)} Restore it."
        ) from error
