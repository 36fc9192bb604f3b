"""NYU Depth v2, as DenseDepth's lists, BTS's folders, the official `.mat` or FastDepth's h5."""

import collections
import dataclasses
import functools
import io
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float

from jaxdepth.data.labels import read_16_bit, read_stored
from jaxdepth.data.rgbd.collection import ALL, INDOORS, Collection, Entry, pair
from jaxdepth.data.rgbd.listing import read_pairs, visible
from jaxdepth.data.samples import Labelled
from jaxdepth.errors import InputError
from jaxdepth.locations import in_bucket

SCORING = dataclasses.replace(INDOORS, crop=(45 / 480, 471 / 480, 41 / 640, 601 / 640))  # Eigen's
_LAYOUT = "data/nyu2_train.csv, nyu_depth_v2_labeled.mat, rgb_N.jpg with sync_depth_N.png, or *.h5"
_MAT = "nyu_depth_v2_labeled.mat"
# FastDepth calls the 654 official test frames `val`.
_FOLDERS = {"train": "train", "sync": "train", "test": "test", "val": "test"}
Splits = dict[str, list[Entry]]


def open_nyu(path: Path, *, depth: Literal["raw", "filled"] = "raw") -> Collection:
    """`depth` chooses between the two labels of the `.mat` file. The other forms have one."""
    if path.is_file() or (path / _MAT).is_file():
        splits = _mat(path if path.is_file() else path / _MAT, depth)
        return Collection(path, splits, SCORING, layout=_LAYOUT)
    if lists := visible(path, "nyu2_*.csv") or visible(path, "data/nyu2_*.csv"):
        read_list = functools.partial(_densedepth, lists[0].parent)
        splits = {file.stem.removeprefix("nyu2_"): read_list(file) for file in lists}
        return Collection(path, splits, SCORING, layout=_LAYOUT, read_list=read_list)
    entries = _bts(path) or [_h5(path, file) for file in visible(path, "**/*.h5")]
    splits = collections.defaultdict(list)
    for entry in entries:
        folders = [_FOLDERS[part] for part in entry.name.split("/") if part in _FOLDERS]
        splits[folders[-1] if folders else ALL].append(entry)
    if len(splits) > 1 and ALL in splits:
        raise InputError(
            f"{splits[ALL][0].source}: this frame is in neither a train nor a test folder, while "
            "others are. Move it, or name a folder that holds one layout."
        )
    return Collection(path, splits, SCORING, layout=_LAYOUT)


def _millimetres(path: Path) -> Float[np.ndarray, "h w"]:
    return read_16_bit(path) / np.float32(1000)


def _densedepth_training_label(path: Path) -> Float[np.ndarray, "h w"]:
    values = read_stored(path)
    return values * np.float32(10) / 255 if values.dtype == np.uint8 else values / np.float32(1000)


def _densedepth(folder: Path, file: Path) -> list[Entry]:
    """Lines name their files from the archive's root, as `data/...`. `folder` is that `data`."""
    entries = []
    for paths in read_pairs(file, Path()):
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
        raise InputError(f"{file} is not a whole {_MAT}: {error}") from error

    def entry(n: int) -> Entry:
        return Entry(f"frame {n + 1}", (file,), lambda: Labelled(images[n].T, labels[n].T))

    if not split_file.exists():
        return {ALL: [entry(n) for n in range(len(images))]}
    try:
        lists = scipy.io.loadmat(io.BytesIO(split_file.read_bytes()))
        return {s: [entry(int(n) - 1) for n in lists[f"{s}Ndxs"].flat] for s in ("train", "test")}
    except (OSError, KeyError, ValueError, scipy.io.matlab.MatReadError) as error:
        raise InputError(f"Cannot read NYU's split from {split_file}: {error!r}") from error
