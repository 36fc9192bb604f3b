"""TUM RGB-D: one sequence, or a folder of them. Colour and depth have their own clocks."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxdepth.data.label_files import read_16_bit
from jaxdepth.data.listing import visible
from jaxdepth.data.sources.rgbd.collection import ALL, INDOORS, Collection, Entry, pair
from jaxdepth.data.text import read_lines
from jaxdepth.system.errors import InputError

_GAP = 0.02  # seconds; an image with no depth this close is left out


def open_tum(root: Path) -> Collection:
    lists = visible(root, "rgb.txt") or visible(root, "*/rgb.txt")
    notes: list[str] = []
    entries = [entry for file in lists for entry in _sequence(root, file.parent, notes)]
    layout = f"rgb.txt and depth.txt, with times that match within {_GAP} s"
    return Collection(root, {ALL: entries}, INDOORS, layout=layout, notes=notes)


def _decode(path: Path) -> Float[np.ndarray, "h w"]:
    return read_16_bit(path) / np.float32(5000)


def _sequence(root: Path, folder: Path, notes: list[str]) -> list[Entry]:
    images, depths = _stream(folder / "rgb.txt"), _stream(folder / "depth.txt")
    times, entries = np.array([time for time, _ in depths]), []
    for time, image in images:
        nearest, depth = depths[np.argmin(np.abs(times - time))]
        if abs(nearest - time) <= _GAP:
            entries.append(pair(root, image, depth, _decode))
    if unmatched := len(images) - len(entries):
        notes.append(
            f"Left out {unmatched} images of {folder}: they have no depth within {_GAP} s."
        )
    return entries


def _stream(file: Path) -> list[tuple[float, Path]]:
    if not file.is_file():
        raise InputError(f"{file} is missing. A TUM sequence needs both rgb.txt and depth.txt.")
    frames = []
    for number, line in read_lines(file):
        if not line.lstrip().startswith("#"):
            try:
                time, name = line.strip().split(maxsplit=1)
                frames.append((float(time), file.parent / name))
            except ValueError:
                raise InputError(
                    f"{file}, line {number}: expected 'TIME FILE' in UTF-8, not {line[:80]!r}."
                ) from None
    if not frames:
        raise InputError(f"{file} lists no frames.")
    return frames
