"""Read a log of speeds, and turn it into the distance that the camera has covered."""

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
# A pause is a gap if it is longer than this many seconds, and than this many usual intervals.
_GAP = 3
_SLACK = 2  # seconds by which the log may start after the frames, or end before them


class SpeedLog:
    """A table of times and speeds. Rows that have no speed are left out.

    Attributes:
        file: where it was read from.
        times: seconds from the start of the video.
        speeds: metres a second, never negative.
        stated: the names of the columns whose header states a unit.
        blank: the number of rows that have no speed.
    """

    def __init__(self, file: Path) -> None:
        table, self.stated = read_table(file, _COLUMNS, optional=["speed"])
        times, speeds = table.T
        intervals = np.diff(times)
        if np.any(intervals < 0):
            raise InputError(f"The times in {file} must rise from line to line.")
        has_speed = ~np.isnan(speeds)
        if not has_speed.any():
            raise InputError(f"{file} has no speed in any row.")
        self.file = file
        self.times = times[has_speed]
        self.speeds = np.abs(speeds[has_speed])
        self.blank = int((~has_speed).sum())
        self._usual_interval = float(np.median(intervals)) if intervals.size else 0

    def check_fit(self, first: float, last: float, length: float) -> list[str]:
        """Raise if the log does not cover the frames, and return a warning if it is far longer.

        Args:
            first: the time of the first frame that is used, in seconds.
            last: the time of the last one.
            length: the seconds that the whole video lasts.
        """
        start, end = self.times[[0, -1]]
        covers = f"{self.file} covers {start:g} to {end:g} s"
        if start > first + _SLACK or end < last - _SLACK:
            raise InputError(
                f"{covers}, and the frames {first:g} to {last:g} s. Give times in seconds from the "
                "start of the video."
            )
        if end - start <= 1.5 * length + 5:
            return []
        too_long = f"{covers}, and the video {length:g} s."
        if end - start > 100 * max(length, 1) and "time" not in self.stated:
            raise InputError(
                f"{too_long} Are its times in milliseconds? State their unit in the header, as "
                "time_ms or time_s."
            )
        return [f"{too_long} Are its times seconds from the start of this video? If so, trim it."]

    def odometer(self, times: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        """Return the metres covered at each time since the first, by the trapezoid rule."""
        speeds = np.interp(times, self.times, self.speeds)
        steps = np.diff(times) * (speeds[1:] + speeds[:-1]) / 2
        return np.append(0, np.cumsum(steps))

    def in_gap(self, times: Float[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
        """Return whether each time lies in a gap of the log, where the speed is unknown."""
        pauses = np.concatenate([[0], np.diff(self.times), [0]])
        enclosing_pause = pauses[np.searchsorted(self.times, times)]
        is_long = enclosing_pause > _GAP * max(self._usual_interval, 1)
        return is_long & ~np.isin(times, self.times)
