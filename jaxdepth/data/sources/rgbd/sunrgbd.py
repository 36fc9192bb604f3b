"""SUN RGB-D: a folder for each frame, holding `image/`, `depth/` and `depth_bfx/`."""

import io
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float

from jaxdepth.data.sources.rgbd.collection import ALL, INDOORS, Collection, Entry, pair
from jaxdepth.formats.label_files import read_16_bit
from jaxdepth.formats.listing import visible
from jaxdepth.runtime.errors import InputError, explain

_LSUN_TEST = "SUNRGBDv2Test"
_LEFT_OUT = "2016-02-15T13.43.10.008-0000053860"  # of the test set, by the paper's authors


def decode(path: Path) -> Float[np.ndarray, "h w"]:
    """Millimetres are stored rotated by three bits, so the lowest bits count 8.192 m each."""
    stored = read_16_bit(path)
    return ((stored >> 3) | (stored << 13)) / np.float32(1000)


def open_sunrgbd(root: Path, *, depth: Literal["raw", "filled"] = "raw") -> Collection:
    """The split is the paper's if the LSUN test set is present, or else that of `allsplit.mat`."""
    labels = {"raw": "depth", "filled": "depth_bfx"}[depth]

    def entry(folder: Path) -> Entry:
        image, label = (
            next(iter(visible(folder / part, "*", (".jpg", ".png"))), folder / part / pattern)
            for part, pattern in (("image", "*.jpg"), (labels, "*.png"))
        )
        return pair(root, image, label, decode)

    found = visible(root, "**/image") + visible(root, f"**/{labels}")
    folders = sorted({part.parent for part in found if part.parent.name != _LEFT_OUT})
    tested = {folder for folder in folders if _LSUN_TEST in folder.relative_to(root).parts}
    official = visible(root, "allsplit.mat") + visible(root, "*/traintestSUNRGBD/allsplit.mat")
    if tested:
        splits = {"train": [f for f in folders if f not in tested], "test": sorted(tested)}
    else:
        splits = _official(root, official[0]) if official else {ALL: folders}
    entries = {name: [entry(folder) for folder in split] for name, split in splits.items()}
    return Collection(root, entries, INDOORS, layout=f"folders with image/ and {labels}/ in them")


def _official(root: Path, file: Path) -> dict[str, list[Path]]:
    import scipy.io

    base = root / "SUNRGBD" if (root / "SUNRGBD").is_dir() else root
    try:
        lists = scipy.io.loadmat(io.BytesIO(file.read_bytes()), squeeze_me=True)
        return {
            split: [base / path.split("/SUNRGBD/", 1)[1] for path in np.ravel(lists[f"all{split}"])]
            for split in ("train", "test")
        }
    except (OSError, LookupError, ValueError, scipy.io.matlab.MatReadError) as error:
        raise InputError(
            f"Cannot read SUN RGB-D's split from {file}: {explain(error)} Restore it."
        ) from error
