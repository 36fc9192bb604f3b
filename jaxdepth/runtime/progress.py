"""The one progress display: a bar in a terminal, and a line now and then in a log file."""

import datetime
import math
import threading
import time
from collections.abc import Collection, Iterator
from typing import Self, TypeVar

import rich.progress

from jaxdepth.runtime.logs import console, get_logger

T = TypeVar("T")
log = get_logger(__name__)
_SECONDS_BETWEEN_LINES = 30


class Progress:
    """Show how far a long job is, and the time left.

    It shows nothing before the first `advance`, so work that is all cached stays silent. Any thread
    may advance it.

    Example:
        >>> with Progress("Tracking clip.mp4", len(frames)) as progress:
        ...     for frame in frames:
        ...         progress.advance()
    """

    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self.total = total
        self.done = done
        self._title = title
        self._lock = threading.Lock()
        self._first: tuple[int, float] | None = None  # the count and the time of the first advance
        self._last_line = -math.inf
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=20),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=console,
            refresh_per_second=2,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task(title, total=total, completed=done)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def advance(self, count: int = 1, note: str = "") -> None:
        """Count more items as done. `note` stands beside the count."""
        with self._lock:
            self.done += count
            now = time.monotonic()
            text = "  ".join(filter(None, [self._count(), note, self._time_left(now)]))
            if console.is_terminal:
                self._bar.update(
                    self._task, completed=self.done, total=self.total, description=text
                )
                self._bar.start()
            elif now - self._last_line > _SECONDS_BETWEEN_LINES:
                log.info(text)
                self._last_line = now

    def close(self) -> None:
        """Take the bar off the terminal."""
        if self._bar.live.is_started:
            self._bar.stop()

    def _count(self) -> str:
        return f"{self._title} {self.done}/{max(self.total, self.done)}"

    def _time_left(self, now: float) -> str:
        """The clock starts after the first item, which often waits for a compiler."""
        if self._first is None:
            self._first = (self.done, now)
        first_count, first_time = self._first
        if self.done == first_count:
            return ""
        seconds_each = (now - first_time) / (self.done - first_count)
        left = datetime.timedelta(seconds=round(seconds_each * max(self.total - self.done, 0)))
        return f"{seconds_each:.2f} s each  {left} left"


def track(items: Collection[T], title: str) -> Iterator[T]:
    """Yield the items, and show the progress through them."""
    with Progress(title, len(items)) as progress:
        for item in items:
            yield item
            progress.advance()
