"""A clip's keyframes and tracks. Of a long clip, only the stretches that are needed are read."""

import contextlib
import hashlib
import json
import math
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Float, UInt8

from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.progress import Countdown
from jaxdepth.runtime.writing import write_json
from jaxdepth.sfm.self_calibration import learn_focal
from jaxdepth.sfm.stretch import Request, Stretch

SHORT, STRETCH = 1000, 250  # frames: the most that is read in one piece, and a piece of more


class Footage:
    """`wanted` is the number of examples after which a long clip is left alone, or 0 for all.

    Attributes:
        times: of every frame up to the span's end.
        numbers: of the keyframes, each of which has its place in this list.
        middles: the places of those with a neighbour on each side.
        read_share: of the span's frames.
    """

    def __init__(self, request: Request, wanted: int = 0) -> None:
        first, end = request.span
        simple = request.tracker == "opencv" and not (request.right or request.also)
        index = request.clip.frame_times() if simple else None
        count = request.clip.measure()[1] if index is None else len(index)
        count = min(filter(None, (count, end)), default=0)
        if index is None or count - first <= SHORT:
            with _Reading(request, count) as reading:
                self._stretches = [Stretch(request, None, reading.tick)]
            self.times, self.read_share = self._stretches[0].times, 1.0
        else:
            spans = [(start, min(start + STRETCH, count)) for start in range(first, count, STRETCH)]
            self._stretches = _read_spread(request, spans, index, wanted)
            self.times, self.read_share = index[:count], len(self._stretches) / len(spans)
        parts = self._stretches
        self._starts = np.cumsum([0, *(len(part.numbers) for part in parts)]).tolist()
        self.size: Size = parts[0].size  # of the `View` that the tracks are in
        self.numbers = [number for part in parts for number in part.numbers]
        self.middles = [
            at + n for at, p in zip(self._starts, parts, strict=False) for n in p.middles
        ]
        self.shots = sum(part.shots for part in parts)
        self.parallax = float(np.median([part.parallax for part in parts if part.middles] or [0]))
        self.cut_off = parts[-1].cut_off  # says so, of a video that ends too soon
        self.focal = self._learn_focal()

    def stretch_at(self, place: int) -> tuple[Stretch, int]:
        """The stretch of a keyframe, and the keyframe's place in it."""
        part = int(np.searchsorted(self._starts, place, side="right")) - 1
        return self._stretches[part], place - self._starts[part]

    def tracks(self, places: Sequence[int]) -> Float[np.ndarray, "k 4 n 2"]:
        rows = [stretch.tracks([own])[0] for stretch, own in map(self.stretch_at, places)]
        return np.array(rows) if rows else self._stretches[0].tracks([])

    def image(self, number: int) -> UInt8[np.ndarray, "h w 3"]:
        begun = [part for part in self._stretches if part.numbers[:1] <= [number]]
        return ([part for part in begun if part.numbers] or self._stretches)[-1].image(number)

    def _learn_focal(self) -> float | None:
        names = "".join(part.folder.name for part in self._stretches)
        file = self._stretches[0].folder / f"{hashlib.sha256(names.encode()).hexdigest()[:16]}.json"
        with contextlib.suppress(FileNotFoundError):
            return json.loads(file.read_bytes())["focal"]
        sampled = self.middles[:: len(self.middles) // 1000 + 1]
        write_json(file, {"focal": (focal := learn_focal(self.tracks(sampled)[:, 1:3], self.size))})
        return focal


class _Reading(contextlib.AbstractContextManager["_Reading"]):
    """Progress over the frames of all threads. After Ctrl-C, each stops at its next frame."""

    def __init__(self, request: Request, total: int) -> None:
        self.countdown = Countdown(f"Reading {request.clip.path}, once", "frames", total)
        self.stopped = threading.Event()

    def tick(self) -> None:
        if self.stopped.is_set():
            raise KeyboardInterrupt
        self.countdown.advance()

    def __exit__(self, *_: object) -> None:
        self.stopped.set()
        self.countdown.close()


def _read_spread(
    request: Request, spans: list[tuple[int, int]], index: np.ndarray, wanted: int
) -> list[Stretch]:
    """However many are read, they are spread evenly. The choice does not depend on the threads."""
    golden = (int(n * (math.sqrt(5) - 1) / 2 % 1 * len(spans)) for n in range(3 * len(spans)))
    order = list(dict.fromkeys([*golden, *range(len(spans))]))
    threads, done, examples = min(os.cpu_count() or 1, 8), dict[int, Stretch](), 0
    with ThreadPoolExecutor(threads) as pool, _Reading(request, len(spans) * STRETCH) as reading:

        def read(n: int) -> Stretch:
            return Stretch(request._replace(span=spans[n]), index, reading.tick)

        for start in range(0, len(order), threads):
            wave = order[start : start + threads]
            for n, stretch in zip(wave, pool.map(read, wave), strict=True):
                if not wanted or examples < wanted:
                    done[n], examples = stretch, examples + len(stretch.middles)
            if wanted and examples >= wanted:
                break
            needed = (
                min(len(spans), len(done) * wanted / examples)
                if wanted and examples
                else len(spans)
            )
            reading.countdown.expect(round((needed - len(done)) * STRETCH))
    return [done[n] for n in sorted(done)]
