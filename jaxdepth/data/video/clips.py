"""Finding videos and folders of frames, and decoding them as a player shows them."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from jaxtyping import UInt8

from jaxdepth.data import images
from jaxdepth.data.rgbd.listing import visible
from jaxdepth.data.samples import Size
from jaxdepth.errors import InputError

SUFFIXES = {
    *(".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".3gp", ".mpg", ".mpeg"),
    *(".ts", ".mts", ".m2ts", ".h264", ".h265", ".hevc"),
}


class Frame(NamedTuple):
    number: int  # from 0
    time: float  # seconds since the first frame; NaN in a folder of frames
    image: Callable[[], UInt8[np.ndarray, "h w 3"]]  # converts it, which a skipped frame is spared


class Clip(NamedTuple):
    """One video file, or one folder of frames."""

    name: str  # stays the same when the data moves
    path: Path
    pictures: tuple[Path, ...] = ()

    def measure(self) -> tuple[Size, int | None]:
        """The upright size of a frame, and the number of frames if the file states it."""
        with contextlib.closing(self.frames()) as frames:
            height, width, _ = next(frames).image().shape
        if self.pictures:
            return (height, width), len(self.pictures)
        with _opened(self.path) as (_, stream):
            return (height, width), stream.frames or None

    def frames(self, longest: int | None = None) -> Any:
        """A generator of each `Frame`, shrunk until no side is over `longest`."""
        return _read(self.pictures, longest) if self.pictures else _decode(self.path, longest)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def find_clips(path: Path) -> list[Clip]:
    """A file; or the videos under a folder; or else its frames, or those of each folder in it."""
    if not path.is_dir():
        if path.suffix.lower() in images.SUFFIXES:
            raise InputError(f"{path} is one image. Give a video, or a folder of frames.")
        return [Clip(path.name, path)]
    if videos := [file for file in visible(path, "**/*", SUFFIXES) if file.is_file()]:
        return [Clip(file.relative_to(path).as_posix(), file) for file in videos]
    inner = [Clip(folder.name, folder, _pictures(folder)) for folder in visible(path, "*")]
    own = Clip("frames", path, _pictures(path))
    clips = [own] if len(own.pictures) > 2 else [clip for clip in inner if clip.pictures]
    if not clips:
        raise InputError(
            f"{path} holds no video, and no run of frames. If it is a data set, name its kind, "
            f"as in kitti:{path}."
        )
    return clips


def shrunk(size: Size, longest: int | None) -> Size:
    factor = min(1, (longest or max(size)) / max(size))
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def _pictures(folder: Path) -> tuple[Path, ...]:
    """In the order of their numbers, so that 10 follows 9."""

    def order(file: Path) -> list[str]:
        return [p.zfill(30) if p.isdecimal() else p for p in re.split(r"(\d+)", file.stem.lower())]

    return (
        tuple(sorted(visible(folder, "*", images.SUFFIXES), key=order)) if folder.is_dir() else ()
    )


def _read(pictures: tuple[Path, ...], longest: int | None) -> Iterator[Frame]:
    size = images.read_image(pictures[0]).shape[:2]

    def read(file: Path) -> UInt8[np.ndarray, "h w 3"]:
        if (image := images.read_image(file)).shape[:2] != size:
            raise InputError(
                f"{file} has shape {image.shape[:2]}, and {pictures[0].name} beside it {size}. "
                "Give the frames of each camera a folder of their own."
            )
        return images.resize_image(image, shrunk((size[0], size[1]), longest))

    for number, file in enumerate(pictures):
        yield Frame(number, np.nan, lambda file=file: read(file))  # type: ignore[misc]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    # With no protocol allowed, a playlist that poses as a video can open nothing else.
    options = {"protocol_whitelist": "none"}
    try:
        with path.open("rb") as file, av.open(file, "r", options=options) as container:
            if (stream := container.streams.best("video")) is None:
                raise InputError(f"{path} has no video stream.")
            yield container, stream
    except (av.FFmpegError, OSError) as error:
        raise InputError(
            f"Cannot read the video {path}: {error.strerror}. Is it whole, and a video?"
        ) from error


def _decode(path: Path, longest: int | None) -> Iterator[Frame]:
    with _opened(path) as (container, stream):
        if stream.width * stream.height > images.MAX_PIXELS:
            raise images.too_large(path, (stream.height, stream.width))
        stream.thread_type = "AUTO"
        decoded = container.decode(stream)
        if (first := next(decoded, None)) is None:
            raise InputError(f"The video {path} has no frames.")
        stretched = round(first.width * (stream.sample_aspect_ratio or 1))
        height, width = shrunk((first.height, stretched), longest)
        turns, scaler = round(first.rotation / 90), VideoReformatter()

        def convert(frame: av.VideoFrame) -> UInt8[np.ndarray, "h w 3"]:
            rgb = scaler.reformat(
                frame,
                width,
                height,
                "rgb24",
                interpolation="LANCZOS",
                src_color_range=frame.color_range,
            )
            return np.ascontiguousarray(np.rot90(rgb.to_ndarray(), turns))

        number = 0
        try:
            for number, frame in enumerate(itertools.chain([first], decoded)):
                timed = frame.time is not None and first.time is not None
                time = frame.time - first.time if timed else number / (stream.guessed_rate or 30)
                yield Frame(number, float(time), lambda f=frame: convert(f))  # type: ignore[misc]
        except av.FFmpegError as error:
            raise InputError(
                f"The video {path} is damaged after frame {number}: {error.strerror}. To train on "
                f"the part before that, add ,frames=0:{number + 1} to its path."
            ) from error
