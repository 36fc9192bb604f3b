"""The time left of a long job: on one line in a terminal, and now and then in a log."""

import datetime
import sys
import threading
import time


class Countdown:
    """It says nothing until its first item, so work that is all cached stays silent."""

    def __init__(self, title: str, unit: str, total: int) -> None:
        self._title, self._unit, self._total = title, unit, total
        self._done, self._started, self._shown = 0, 0.0, 0.0
        self._lock, self._in_place = threading.Lock(), sys.stderr.isatty()

    def expect(self, more: int) -> None:
        self._total = self._done + more

    def advance(self) -> None:
        with self._lock:
            self._done, now = self._done + 1, time.monotonic()
            if self._done == 1:
                self._started = self._shown = now
                print(f"{self._title}.", file=sys.stderr, flush=True)
            elif now - self._shown > (1 if self._in_place else 30):
                self._shown, line = now, f"{self._done} {self._unit}"
                if self._total > self._done:
                    left = (now - self._started) * (self._total / self._done - 1)
                    line += (
                        f" of about {self._total}, {datetime.timedelta(seconds=round(left))} left"
                    )
                print(line, end="\x1b[K\r" if self._in_place else "\n", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._in_place:
            print(end="\x1b[K", file=sys.stderr, flush=True)
