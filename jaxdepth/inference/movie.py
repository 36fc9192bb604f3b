"""A depth video whose colours hold still."""

import contextlib
import tempfile
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d

from jaxdepth.formats.images import resize_map
from jaxdepth.formats.marked import MARK
from jaxdepth.formats.sizes import Size
from jaxdepth.inference.pictures import colour_inverse_depth
from jaxdepth.runtime.errors import InputError, explain
from jaxdepth.runtime.writing import whole_file

_SMOOTHING = 0.5  # seconds
_TICK = Fraction(1, 90_000)


class DepthMovie(contextlib.AbstractContextManager["DepthMovie"]):
    """Frames wait on the disk, at the network's size, until one colour scale fits them all.

    The scale also jitters from frame to frame, so each frame is brought to the running mean.
    """

    def __init__(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        self._file, self._spool = file, tempfile.TemporaryFile(dir=file.parent)  # noqa: SIM115
        self._facts: list[tuple[float, float, float]] = []

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):  # only what has already failed is unwritten
            self._spool.close()

    def add(self, time: float, inverse_depth: Float[np.ndarray, "h w"]) -> None:
        try:
            np.save(self._spool, inverse_depth)
        except OSError as error:
            raise InputError(f"Cannot write {self._file}: {explain(error)}") from error
        level = np.log(
            np.maximum(inverse_depth, 0.01 * inverse_depth.mean())
        ).mean()  # the sky is 0
        self._facts.append((time, level, np.percentile(inverse_depth, 98)))

    def write(self, size: Size) -> None:
        """H.264, with the source's own frame times. Its sides must be even."""
        times, levels, peaks = np.transpose(self._facts)
        gap = float(np.clip(np.median(np.diff(times)) if len(times) > 1 else 1, 1e-3, 1))
        gains = np.exp(gaussian_filter1d(levels, _SMOOTHING / gap) - levels)
        brightest, tick = float(np.percentile(gains * peaks, 90)), -1
        size = (size[0] + size[0] % 2, size[1] + size[1] % 2)
        self._spool.seek(0)
        with whole_file(self._file) as draft, av.open(f"file:{draft}", "w", "mp4") as container:
            container.metadata["comment"] = MARK
            rate = Fraction(1 / gap).limit_denominator(1001)
            stream = container.add_stream("h264", rate, {"crf": "18", "preset": "veryfast"})
            stream.height, stream.width = size
            stream.pix_fmt, stream.codec_context.time_base = "yuv420p", _TICK
            for time, gain in zip(times, gains, strict=True):
                values = resize_map(np.load(self._spool) * np.float32(gain), size)
                colours = np.ascontiguousarray(colour_inverse_depth(values, brightest))
                frame = av.VideoFrame.from_ndarray(colours, "rgb24")
                frame.time_base, frame.pts = _TICK, (tick := max(round(time / _TICK), tick + 1))
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
