"""A speed log, as the distance that the camera has covered at each frame."""

from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from jaxdepth.formats.text import read_table
from jaxdepth.runtime.errors import InputError

_COLUMNS = {
    "time": (("time", "timestamp", "t"), {"s": 1, "sec": 1, "seconds": 1, "ms": 0.001}),
    "speed": (
        ("speed", "velocity"),
        {"m/s": 1, "mps": 1, "km/h": 1 / 3.6, "kph": 1 / 3.6, "mph": 0.44704, "knots": 0.514444},
    ),
}
_GAP = 3  # seconds, and times the usual interval: a longer gap tells nothing about the way


class SpeedLog:
    """Seconds from the video's start, and metres a second. A row with no speed is a gap."""

    def __init__(self, file: Path) -> None:
        self.file = file
        table, self.stated = read_table(file, _COLUMNS, optional=["speed"])
        if np.any(np.diff(table[:, 0]) < 0):
            raise InputError(f"The times in {file} must rise from line to line.")
        known = ~np.isnan(table[:, 1])
        if not known.any():
            raise InputError(f"{file} has no speed in any row.")
        self.blank = int((~known).sum())
        self.times, self.speeds = table[known, 0], np.abs(table[known, 1])
        self._interval = float(np.median(np.diff(table[:, 0]))) if len(table) > 1 else 0

    def check_fit(self, first: float, last: float, length: float) -> list[str]:
        """It must cover the frames from `first` to `last`, in a clip of `length` seconds."""
        start, end = self.times[[0, -1]]
        covers = f"{self.file} covers {start:g} to {end:g} s, and the video {length:g} s."
        if start > first + 2 or end < last - 2:
            raise InputError(
                f"{self.file} covers {start:g} to {end:g} s, and the frames {first:g} to {last:g} "
                "s. Give times in seconds from the start of the video."
            )
        if end - start <= 1.5 * length + 5:
            return []
        if end - start > 100 * max(length, 1) and "time" not in self.stated:
            raise InputError(
                f"{covers} Are its times in milliseconds? State their unit in the header, as "
                "time_ms or time_s."
            )
        return [f"{covers} Are its times seconds from the start of this video? If so, trim it."]

    def odometer(self, times: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        speeds = np.interp(times, self.times, self.speeds)
        return np.append(0, np.cumsum(np.diff(times) * (speeds[1:] + speeds[:-1]) / 2))

    def in_gap(self, times: Float[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
        lengths = np.concatenate([[0], np.diff(self.times), [0]])
        inside = lengths[np.searchsorted(self.times, times)] > _GAP * max(self._interval, 1)
        return inside & ~np.isin(times, self.times)
