"""DIODE: `NAME.png`, `NAME_depth.npy` and `NAME_depth_mask.npy`, indoors and outdoors."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from jaxdepth.data.samples import Labelled
from jaxdepth.data.sources.rgbd.collection import INDOORS, Collection, Entry
from jaxdepth.formats.images import read_image
from jaxdepth.formats.label_files import read_stored
from jaxdepth.formats.listing import visible

_SCORING = dataclasses.replace(INDOORS, max_depth=80.0, indoor_max_depth=10.0)
_ENDINGS = (".png", "_depth.npy", "_depth_mask.npy")


def open_diode(root: Path) -> Collection:
    """There is no public test set, so `test` is the validation folder, as in the papers."""

    def entry(stem: str) -> Entry:
        image, depth, mask = files = tuple(root / f"{stem}{ending}" for ending in _ENDINGS)

        def read() -> Labelled:
            label = np.where(read_stored(mask) > 0, read_stored(depth), 0)
            return Labelled(read_image(image), label, indoors=_indoors(stem))

        return Entry(stem, files, read)

    # The devkit's own list lacks a fifth of the validation frames, so the files decide.
    found = [file for ending in _ENDINGS for file in visible(root, f"**/*door*{ending}")]
    names = (file.relative_to(root).as_posix() for file in found)
    stems = sorted({re.sub(r"(_depth(_mask)?\.npy|\.png)$", "", name) for name in names})
    held_out = [entry(stem) for stem in stems if not stem.startswith("train/")]
    splits = {
        "train": [entry(stem) for stem in stems if stem.startswith("train/")],
        "test": held_out,
        "indoors": [each for each in held_out if _indoors(each.name)],
        "outdoor": [each for each in held_out if not _indoors(each.name)],
    }
    layout = "val/indoors/scene_N/scan_N/NAME.png, with NAME_depth.npy and NAME_depth_mask.npy"
    return Collection(root, splits, _SCORING, layout=layout, aliases={"val": "test"})


def _indoors(stem: str) -> bool:
    return "indoors" in stem.rpartition("/")[2]
