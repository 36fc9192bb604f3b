"""TUM RGB-D: one sequence, or a folder of them."""

from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float

from jaxdepth.data.sources.rgbd.collection import ALL, INDOORS, Collection, pair
from jaxdepth.data.sources.rgbd.layouts import GAP, tum_layout
from jaxdepth.data.sources.rgbd.sequence import RgbdSequence
from jaxdepth.formats.label_files import read_16_bit
from jaxdepth.formats.listing import visible
from jaxdepth.runtime.errors import InputError


def open_tum(
    root: Path,
    *,
    frames: str = "",
    camera: str = "",
    fov: str = "",
    poses: str = "",
    trust_camera: Literal["true", "false"] = "false",
) -> Collection:
    options = {"frames": frames, "camera": camera, "fov": fov, "poses": poses}
    if (root / "rgb.txt").is_file():
        options["trust_camera"] = trust_camera
        return RgbdSequence(root, tum_layout(root), _decode, INDOORS, options)
    if any(options.values()):
        raise InputError(f"Those options are for one sequence, and {root} has no rgb.txt.")
    entries, notes = [], []
    for file in visible(root, "*/rgb.txt"):
        images, labels = tum_layout(file.parent)[:2]
        pairs = zip(images, labels, strict=True)
        entries += [pair(root, image, label, _decode) for image, label in pairs if label]
        if unmatched := labels.count(None):
            notes.append(
                f"Left out {unmatched} images of {file.parent}: they have no depth within {GAP} s."
            )
    layout = f"rgb.txt and depth.txt, with times that match within {GAP} s"
    return Collection(root, {ALL: entries}, INDOORS, layout=layout, notes=notes)


def _decode(path: Path) -> Float[np.ndarray, "h w"]:
    return read_16_bit(path) / np.float32(5000)
