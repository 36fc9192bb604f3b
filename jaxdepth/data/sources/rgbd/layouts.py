"""RGB-D recordings as they lie on the disk: 7-Scenes and BundleFusion, ScanNet, and TUM."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxdepth.formats import images, label_files
from jaxdepth.formats.camera_files import IN_A_FOLDER
from jaxdepth.formats.discovery import in_order
from jaxdepth.formats.listing import visible
from jaxdepth.formats.text import read_lines
from jaxdepth.runtime.errors import InputError

GAP = 0.02  # seconds; an image has no depth that is further from it


class Layout(NamedTuple):
    """The frames in order, each with its label if it has one."""

    images: tuple[Path, ...]
    labels: list[Path | None]
    unit: str  # of the labels, if the layout has one
    times: tuple[float, ...] = ()
    camera: Path | None = None
    poses: Path | None = None


def find_layout(root: Path) -> Layout | None:
    camera = next((f for at in (root, root.parent) for f in _cameras(at, at == root)), None)
    if (root / "rgb.txt").is_file():
        return tum_layout(root)._replace(camera=camera)
    if frames := in_order(visible(root, "*.color.*", images.SUFFIXES)):
        labels = [root / f"{each.name.rpartition('.color.')[0]}.depth.png" for each in frames]
        poses = root if visible(root, "*.pose.txt") else None
        return Layout(frames, [x if x.is_file() else None for x in labels], "mm", (), camera, poses)
    if (root / "color").is_dir() and (root / "pose").is_dir():
        return paired_layout(root / "color", root / "depth", "mm")._replace(
            camera=camera, poses=root / "pose"
        )
    return None


def _cameras(folder: Path, own: bool) -> list[Path]:
    """3DMatch keeps one beside its sequences."""
    names = IN_A_FOLDER if own else ["camera-intrinsics.txt"]
    return [folder / name for name in names if (folder / name).is_file()]


def paired_layout(pictures: Path, depths: Path, unit: str) -> Layout:
    frames = in_order(visible(pictures, "*", images.SUFFIXES))
    labels = {file.stem: file for file in visible(depths, "*", label_files.SUFFIXES)}
    return Layout(frames, [labels.get(frame.stem) for frame in frames], unit)


def tum_layout(folder: Path) -> Layout:
    """Colour and depth have their own clocks."""
    frames, depths = _stream(folder / "rgb.txt"), _stream(folder / "depth.txt")
    times, labels = np.array([time for time, _ in depths]), list[Path | None]()
    for time, _ in frames:
        nearest, depth = depths[np.argmin(np.abs(times - time))] if depths else (np.inf, folder)
        labels.append(depth if abs(nearest - time) <= GAP else None)
    poses = folder / "groundtruth.txt" if (folder / "groundtruth.txt").is_file() else None
    stamps, files = zip(*frames, strict=True)
    return Layout(files, labels, "0.0002", stamps, None, poses)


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
