"""The progress bar. In a log file, where no bar can move, it prints a line now and then."""

import datetime
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn


class ProgressBar:
    """Steps done, the latest loss, and the time left."""

    def __init__(self, console: Console, done: int, steps: int) -> None:
        self._console, self._steps = console, steps
        self._bar = Progress(
            BarColumn(bar_width=20),
            TextColumn("{task.description}"),
            console=console,
            refresh_per_second=2,
            transient=True,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("compiling the step", total=steps, completed=done)
        self._first: tuple[int, float] | None = None
        self._printed = -float("inf")
        if console.is_terminal:
            self._bar.start()

    def update(self, step: int, loss: float) -> None:
        now, text = time.monotonic(), f"step {step}/{self._steps}  loss {loss:.4f}"
        if self._first is None:
            self._first = (step, now)  # the clock starts after the compile
        else:
            pace = (now - self._first[1]) / (step - self._first[0])
            left = datetime.timedelta(seconds=round(pace * (self._steps - step)))
            text += f"  {pace:.2f} s/step  {left} left"
        self._bar.update(self._task, completed=step, description=text)
        if not self._console.is_terminal and (now - self._printed > 30 or step == self._steps):
            self._console.print(text)
            self._printed = now

    def close(self) -> None:
        if self._console.is_terminal:
            self._bar.stop()
