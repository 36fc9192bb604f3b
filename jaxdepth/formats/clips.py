"""A video or a folder of frames, decoded as a player shows it."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from jaxtyping import Float, UInt8

from jaxdepth.formats import colour, images
from jaxdepth.formats.grey import Levels, find_levels, to_8_bits
from jaxdepth.formats.lens import Lens
from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.errors import InputError, explain

SUFFIXES = {
    *(".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".3gp", ".mpg", ".mpeg"),
    *(".ts", ".mts", ".m2ts", ".h264", ".h265", ".hevc"),
}


_SAMPLED = 8  # frames that set the black and white of a deep grey clip, the same for all its frames


class CutOff(InputError):
    """A video ends before its header says. The frames before that have been given."""


class Frame(NamedTuple):
    number: int  # from 0
    time: float  # seconds since the first frame; NaN in a folder of frames
    image: Callable[[], UInt8[np.ndarray, "h w 3"]]  # converts it, which a skipped frame is spared


class Clip(NamedTuple):
    """One video file, or one folder of frames."""

    name: str  # stays the same when the data moves
    path: Path
    pictures: tuple[Path, ...] = ()
    times: tuple[float, ...] = ()  # of the pictures, on the recording's own clock
    lens: Lens | None = None  # its frames are given without that distortion

    def stamps(self) -> Float[np.ndarray, " n"]:
        """`times`, or what the pictures' names say in seconds or nanoseconds. It may be empty."""
        stems = [file.stem for file in self.pictures]
        if self.times or not all(re.fullmatch(r"\d+\.\d+|\d{15,}", stem) for stem in stems):
            return np.array(self.times)
        return np.array([float(stem) / (1 if "." in stem else 1e9) for stem in stems])

    def frame_times(self) -> Float[np.ndarray, " n"] | None:
        """Each frame's time, without decoding any. None for a video that cannot be entered."""
        if self.pictures:
            return np.subtract(self.times or [np.nan] * len(self.pictures), self.times[:1] or 0)
        with _opened(self.path) as (container, stream):
            packets = (p for p in container.demux(stream) if p.size and not p.is_discard)
            stamps = [packet.pts for packet in packets]
            if None in stamps or len(set(stamps)) < max(len(stamps), 1):
                return None
            times = (np.sort(stamps) - min(stamps)) * float(stream.time_base)
            return None if times[-1] + 1 < _duration(stream) else times  # it is cut off

    def measure(self) -> tuple[Size, int | None]:
        """The upright size of a frame, and the number of frames if the file states it."""
        with contextlib.closing(self.frames()) as frames:
            height, width, _ = next(frames).image().shape
        if self.pictures:
            return (height, width), len(self.pictures)
        with _opened(self.path) as (_, stream):
            return (height, width), stream.frames or None

    def frames(
        self, longest: int | None = None, first: int = 0, index: np.ndarray | None = None
    ) -> Generator[Frame, None, None]:
        """Each `Frame`, shrunk until no side is over `longest`. With `index`, from `first` on."""
        first, lens = 0 if index is None else first, self.lens
        if self.pictures:
            found = _read(self.pictures, longest, first)
        else:
            found = _decode(self.path, longest, first, index)
        with contextlib.closing(found):
            for number, time, image in found:
                time = self.times[number] - self.times[0] if self.times else time
                yield Frame(
                    number, time, functools.partial(_undistorted, image, lens) if lens else image
                )


def _undistorted(image: Callable[[], np.ndarray], lens: Lens) -> UInt8[np.ndarray, "h w 3"]:
    return lens.undistort(image())


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def shrunk(size: Size, longest: int | None) -> Size:
    factor = min(1, (longest or max(size)) / max(size))
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def _read(
    pictures: tuple[Path, ...], longest: int | None, start: int
) -> Generator[Frame, None, None]:
    first, levels = images.read_pixels(pictures[0]), None
    size = first.shape[:2]
    if first.dtype != np.uint8:
        sampled = pictures[:: len(pictures) // _SAMPLED + 1]
        levels = find_levels(list(map(images.read_pixels, sampled)))

    def read(file: Path) -> UInt8[np.ndarray, "h w 3"]:
        if (image := images.read_pixels(file)).ndim != first.ndim:
            raise InputError(
                f"Of {file} and {pictures[0].name} beside it, one is deep grey like a depth map, "
                "and the other is not. Give the frames of each camera a folder of their own."
            )
        if image.shape[:2] != size:
            raise InputError(
                f"{file} has shape {image.shape[:2]}, and {pictures[0].name} beside it {size}. "
                "Give the frames of each camera a folder of their own."
            )
        if image.dtype != np.uint8:
            image = to_8_bits(image, levels or (0, 65535))
        return images.resize_image(image, shrunk((size[0], size[1]), longest))

    for number, file in enumerate(pictures[start:], start):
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
    except av.FFmpegError as error:
        raise InputError(
            f"Cannot read the video {path}: {error.strerror}. Is it whole, and a video?"
        ) from error
    except OSError as error:
        raise InputError(f"Cannot read the video {path}: {explain(error)}") from error


def _decode(
    path: Path, longest: int | None, start: int, index: np.ndarray | None
) -> Generator[Frame, None, None]:
    with _opened(path) as (container, stream):
        if stream.width * stream.height > images.MAX_PIXELS:
            raise images.too_large(path, (stream.height, stream.width))
        stream.thread_type = "AUTO"
        decoded = container.decode(stream)
        if (first := next(decoded, None)) is None:
            raise InputError(f"The video {path} has no frames.")
        stretched = round(first.width * (stream.sample_aspect_ratio or 1))
        size = shrunk((first.height, stretched), longest)
        levels = _grey_levels(path) if colour.is_deep_grey(first) else None
        convert = colour.Converter(first, stream.codec_context.color_trc, size, levels)
        number, time, longest_gap = 0, 0.0, 0.0
        try:
            if start and index is not None:
                # A second early, since some containers land after the time that they are asked for.
                container.seek(
                    first.pts + int(max(index[start] - 1, 0) / stream.time_base), stream=stream
                )
                for frame in container.decode(stream):
                    time = frame.time - first.time
                    if (number := int(np.searchsorted(index, time - 1e-4))) >= start:
                        yield Frame(number, time, functools.partial(convert, frame))
                return
            for number, frame in enumerate(itertools.chain([first], decoded)):
                before, timed = time, frame.time is not None and first.time is not None
                time = frame.time - first.time if timed else number / (stream.guessed_rate or 30)
                longest_gap = max(longest_gap, time - before)
                yield Frame(number, float(time), lambda f=frame: convert(f))  # type: ignore[misc]
        except av.FFmpegError as error:
            raise InputError(
                f"The video {path} is damaged after frame {number}: {error.strerror}. To train on "
                f"the part before that, add ,frames=0:{number + 1} to its path."
            ) from error
        stated = _duration(stream)
        if stream.frames != number + 1 and time + max(2.5 * longest_gap, 0.1) < stated:
            header = f"{stream.frames} frames" if stream.frames else f"{stated:.1f} s"
            raise CutOff(
                f"The video {path} is cut off: its header has {header}, and {number + 1} frames "
                f"({time:.1f} s) could be decoded. Copy it again, or add ,frames=0:{number + 1} to "
                "train on that part."
            )


def _duration(stream: Any) -> float:
    """The seconds that the header states. A trimmed MP4 counts frames that it does not show."""
    if stream.container.format.name == "avi":  # FFmpeg shortens its duration to fit the file
        return float(stream.frames * stream.time_base)
    if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", "")):
        end = 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])  # Matroska's
        return end - float((stream.start_time or 0) * stream.time_base)
    return float((stream.duration or 0) * stream.time_base) if stream.frames else 0


def _grey_levels(path: Path) -> Levels:
    """From the first 300 frames, since seeking is not possible in every format."""
    with _opened(path) as (container, stream):
        frames = itertools.islice(container.decode(stream), 0, 300, 300 // _SAMPLED)
        return find_levels(list(map(colour.grey_values, frames)))
