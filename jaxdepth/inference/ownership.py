"""Telling the outputs of `predict` from a user's own files.

Today's outputs are marked. The first release's are not, so they are known by their content: its
preview is the colouring of the depth file beside it, and the other outputs hold that same depth.
"""

import functools
import re
from pathlib import Path

import av
import numpy as np
from PIL import Image

from jaxdepth.formats.marked import MARK, is_marked, is_unmarked_png
from jaxdepth.inference.pictures import colour_inverse_depth


class Outputs:
    """Call it with a file. It remembers each movie, which speaks for thousands of frames."""

    def __init__(self) -> None:
        self._is_unmarked_movie = functools.cache(_is_unmarked_movie)

    def __call__(self, file: Path) -> bool:
        if file.suffix == ".mp4":
            with av.open(f"file:{file}", format="mp4") as container:
                return container.metadata.get("comment") == MARK or self._is_unmarked_movie(file)
        if is_marked(file):
            return True
        if re.match(r"\d{6}", file.name) and self._is_unmarked_movie(Path(f"{file.parent}.mp4")):
            return _is_float_depth(file) if file.suffix == ".npy" else _holds_same_depth(file)
        if _is_previewed(file.with_suffix(".npy")) and file.suffix != ".ply":
            return True
        return _is_previewed(_depth_file(file)) and _holds_same_depth(file)


def _depth_file(file: Path) -> Path:
    """`STEM.npy`, for `STEM.ply` or `STEM_NAME.png`."""
    stem = file.stem.rpartition("_")[0] if file.suffix == ".png" else file.stem
    return file.with_name(f"{stem}.npy")


def _is_float_depth(file: Path) -> bool:
    depth = np.load(file, mmap_mode="r")
    return depth.dtype == np.float32 and depth.ndim == 2


def _is_previewed(depth_file: Path) -> bool:
    preview = depth_file.with_suffix(".png")
    if not (depth_file.is_file() and preview.is_file()):
        return False
    expected = colour_inverse_depth(1 / np.maximum(np.load(depth_file), 1e-20))
    with Image.open(preview) as image:
        return np.array_equal(np.asarray(image), expected)


def _holds_same_depth(file: Path) -> bool:
    depth = np.load(_depth_file(file)).ravel()
    if file.suffix == ".ply":
        points = file.read_bytes().partition(b"end_header\n")[2]
        return np.array_equal(np.frombuffer(points, "<f4, <f4, <f4, 3u1")["f2"], depth)
    with Image.open(file) as image:
        steps = np.asarray(image).ravel()
    if steps.dtype != np.uint16:  # a picture of features, which depth says nothing about
        return is_unmarked_png(file)
    rising = steps[np.argsort(depth)].astype(int)
    return is_unmarked_png(file) and bool(np.all(np.diff(rising[rising > 0]) >= 0))


def _is_unmarked_movie(file: Path) -> bool:
    """It has our encoder's settings, which x264 notes in the stream, and only our colours."""
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        if not re.search(rb"x264 - core .* subme=2 .* crf=18\.0 ", stream.read(4096), re.DOTALL):
            return False
    with av.open(f"file:{file}", format="mp4") as container:
        if container.metadata.get("comment"):
            return False
        frame = next(container.decode(video=0)).to_ndarray(width=32, height=32, format="rgb24")
    colours = colour_inverse_depth(np.linspace(0, 1, 256)[None], 1)[0].astype(int)
    misses = np.abs(frame.reshape(-1, 1, 3) - colours).max(axis=2).min(axis=1)
    return bool(np.percentile(misses, 75) < 12 and np.ptp(frame, axis=2).max() > 30)
