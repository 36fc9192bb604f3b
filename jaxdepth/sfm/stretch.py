"""A run of a clip's frames, decoded once into the user's cache: keyframes and their tracks."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image

from jaxdepth.formats.clips import Clip, CutOff, Frame, shrunk
from jaxdepth.formats.images import read_image
from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.cache import cache_folder
from jaxdepth.runtime.errors import InputError, explain
from jaxdepth.sfm import tracking
from jaxdepth.sfm.keyframes import choose_keyframes
from jaxdepth.sfm.trackers import TRACKERS

_VERSION = 3  # part of each folder's name: raise it when the content changes
_TRACKS = (
    4,
    tracking.POINTS,
    2,
)  # in the keyframe before, its own, the one after, and on the right


class Request(NamedTuple):
    """Everything that the cached content depends on."""

    clip: Clip
    longest: int  # the most pixels along a side of a stored frame
    span: tuple[int, int | None]  # the first frame, and the one after the last
    allowed: Bool[np.ndarray, "vh vw"] | None
    right: Clip | None  # the other half of a stereo pair
    also: frozenset[int]  # frames to store even if they are no keyframes
    tracker: str


class Stretch:
    """Opening it decodes the frames, unless the cache has them. `index` lets it skip to them."""

    def __init__(
        self, request: Request, index: np.ndarray | None, tick: Callable[[], None]
    ) -> None:
        self.folder = cache_folder("video") / _fingerprint(request)
        with self.folder.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # of the processes on a machine, one does the work
            if not (self.folder / "index.json").exists():
                shutil.rmtree(self.folder, ignore_errors=True)
                self.folder.mkdir()
                try:
                    _fill(self.folder, request, index, tick)
                except BaseException as error:
                    shutil.rmtree(self.folder)
                    if isinstance(error, OSError):
                        raise InputError(
                            f"Cannot write the frames of {request.clip.path} to {self.folder}: "
                            f"{explain(error)} XDG_CACHE_HOME moves that cache."
                        ) from error
                    raise
        stored = json.loads((self.folder / "index.json").read_bytes())
        self.size: Size = tuple(stored["size"])  # of the `View` that the tracks are in
        self.times = np.array(stored["times"], float)  # of every frame that was decoded
        self.numbers: list[int] = stored["numbers"]  # of the keyframes
        self.middles: list[int] = stored["middles"]  # keyframes with a neighbour on each side
        self.shots: int = stored["shots"]
        self.parallax: float = stored["parallax"]
        self.cut_off: str | None = stored["cut_off"]  # says so, of a video that ends too soon

    def tracks(self, places: Sequence[int]) -> Float[np.ndarray, "k 4 n 2"]:
        """Of the keyframes at these places. No file stays open, for there may be thousands."""
        return _tracks(self.folder)[list(places)]

    def image(self, number: int) -> UInt8[np.ndarray, "h w 3"]:
        return read_image(self.folder / f"{number}.jpg")


def _tracks(folder: Path) -> np.ndarray:
    return np.asarray(np.memmap(folder / "tracks.f32", "<f4", "r")).reshape(-1, *_TRACKS)


def _fingerprint(request: Request) -> str:
    clips = filter(None, (request.clip, request.right))
    files = [file for c in clips for file in c.pictures[slice(*request.span)] or [c.path]]
    facts = [(str(f.resolve()), (stat := f.stat()).st_size, stat.st_mtime) for f in files]
    mask = b"" if request.allowed is None else request.allowed.tobytes()
    lens = request.clip.lens and request.clip.lens.camera.to_json()
    rest = (_VERSION, request.longest, request.span, sorted(request.also), request.tracker, lens)
    return hashlib.sha256(os.fsencode(repr((facts, rest))) + mask).hexdigest()[:32]


def _fill(
    folder: Path, request: Request, index: np.ndarray | None, tick: Callable[[], None]
) -> None:
    """The index is written last, and in one move: a folder that has one is whole."""
    clip, (first, end) = request.clip, request.span
    size, tracker = clip.measure()[0], TRACKERS[request.tracker]
    times: list[float] = []
    cut_off = None

    def save(number: int, image: UInt8[np.ndarray, "h w 3"]) -> None:
        Image.fromarray(image).save(folder / f"{number}.jpg", quality=97, subsampling=0)

    def wanted(frames: Iterator[Frame]) -> Iterator[Frame]:
        nonlocal cut_off
        try:
            for frame in frames:
                if end is not None and frame.number >= end:
                    return
                tick()
                times.append(frame.time)
                if frame.number in request.also:
                    save(frame.number, frame.image())
                if frame.number >= first:
                    yield frame
                if frame.number + 1 == end:  # the next one may be damaged
                    return
        except CutOff as error:
            cut_off = str(error)

    numbers, middles, parallax, shots = [], [], [], 0
    with contextlib.ExitStack() as stack:
        left, *right = (
            stack.enter_context(contextlib.closing(each.frames(request.longest, first, index)))
            for each in filter(None, (clip, request.right))
        )
        file = stack.enter_context((folder / "tracks.f32").open("wb"))
        for place, key in enumerate(
            choose_keyframes(wanted(left), request.allowed, request.tracker)
        ):
            beside = None
            if right:
                if not (partner := next((f for f in right[0] if f.number == key.number), None)):
                    raise InputError(f"The right video of {clip.path} has no frame {key.number}.")
                beside = tracker.follow(key.view, tracker.View(partner.image()), key.points)
            none = np.full_like(key.points, np.nan)
            parts = [none if p is None else p for p in (key.before, key.points, key.after, beside)]
            file.write(np.stack(parts).astype("<f4").tobytes())
            numbers.append(key.number)
            if key.before is not None or key.after is not None:
                save(key.number, key.image)
            shots += key.before is None and key.after is not None
            if key.before is not None and key.after is not None:
                middles.append(place)
                parallax.append(key.parallax)
    if not numbers and index is None:
        raise InputError(f"{clip.path} has {len(times)} frames, so none from frame {first} on.")
    view = tracking.view_size(shrunk(size, request.longest))
    stored = {
        "size": view,
        "times": times,
        "numbers": numbers,
        "middles": middles,
        "shots": shots,
        "cut_off": cut_off,
        "parallax": float(np.median(parallax or [0])),
    }
    (folder / "index.tmp").write_text(json.dumps(stored))
    (folder / "index.tmp").replace(folder / "index.json")
