"""The reader of TUM RGB-D: one sequence, or a folder of them."""

import dataclasses
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxdepth.data.reader import ALL
from jaxdepth.data.sources.rgbd.collection import INDOORS, Collection, pair
from jaxdepth.data.sources.rgbd.layouts import MAX_TIME_GAP, tum_layout
from jaxdepth.data.sources.rgbd.sequence import RgbdSequence
from jaxdepth.data.sources.video.options import RecordingOptions
from jaxdepth.formats.label_files import read_16_bit
from jaxdepth.formats.listing import visible
from jaxdepth.runtime.errors import InputError

_STEPS_PER_METRE = 5000


@dataclasses.dataclass(frozen=True)
class TumOptions(RecordingOptions):
    """The options of `tum:`. They apply only to a single sequence."""


def open_tum(root: Path, options: TumOptions) -> Collection:
    """Open one sequence as a recording, or a folder of sequences as labelled frames."""
    if (root / "rgb.txt").is_file():
        return RgbdSequence(root, tum_layout(root), _read_metres, INDOORS, options)
    if options.names_one_recording():
        raise InputError(f"Those options are for one sequence, and {root} has no rgb.txt.")
    entries = []
    notes = []
    for file in visible(root, "*/rgb.txt"):
        layout = tum_layout(file.parent)
        for image, label in zip(layout.images, layout.labels, strict=True):
            if label:
                entries.append(pair(root, image, label, _read_metres))
        unmatched = layout.labels.count(None)
        if unmatched:
            notes.append(
                f"Left out {unmatched} images of {file.parent}: they have no depth within "
                f"{MAX_TIME_GAP} s."
            )
    expected = f"rgb.txt and depth.txt, with times that match within {MAX_TIME_GAP} s"
    return Collection(root, {ALL: entries}, INDOORS, layout=expected, notes=notes)


def _read_metres(file: Path) -> Float[np.ndarray, "h w"]:
    return read_16_bit(file) / np.float32(_STEPS_PER_METRE)
