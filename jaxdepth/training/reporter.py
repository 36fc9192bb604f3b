"""From a step's scalars to the health checks, the progress bar and the logs."""

import time
from collections.abc import Mapping

import jax

from jaxdepth.models.arrays import Arrays
from jaxdepth.training.config.training import RunSettings
from jaxdepth.training.feed import Feed
from jaxdepth.training.health import Health
from jaxdepth.training.logs import Logs
from jaxdepth.training.progress import ProgressBar

_COUNTS = ("skipped_steps", "unreadable_examples")
_FOR_HEALTH = ("gradient_norm", "depth_variation")


def due(step: int, every: int) -> bool:
    return every > 0 and step % every == 0


class Reporter:
    """A step's scalars wait in `pending`, so that reading them need not hold up the next step."""

    def __init__(
        self, run: RunSettings, logs: Logs | None, bar: ProgressBar, feed: Feed, health: Health
    ) -> None:
        self.pending: tuple[int, Arrays, int] | None = None  # step, scalars, unreadable examples
        self.counts = {name: logs.last.get(name, 0) if logs else 0 for name in _COUNTS}
        self._run, self._logs, self._bar = run, logs, bar
        self._feed, self._health = feed, health
        self._logged: tuple[int, float] | None = None

    def flush(self, scores: Mapping[str, float] | None = None) -> None:
        if self.pending is None:
            return
        (step, scalars, unreadable), self.pending, run = self.pending, None, self._run
        values = {name: float(value) for name, value in jax.device_get(scalars).items()}
        skipped = self._health.check(step, values)
        for name, count in zip(_COUNTS, (skipped, unreadable), strict=True):
            self.counts[name] += count
        self._bar.update(step, values["loss"])
        periodic = due(step, run.log_every) or due(step, run.term_gradients_every)
        # Every change of a count is logged, which is how a resumed run knows it.
        if self._logs and (periodic or scores or skipped or unreadable or step == run.steps):
            line = {name: value for name, value in values.items() if name not in _FOR_HEALTH}
            counts = {name: count for name, count in self.counts.items() if count}
            self._logs.scalars(step, {**line, **counts, **(scores or {})})
            now = time.monotonic()
            if self._logged:
                seconds = now - self._logged[1]
                waiting = self._feed.waited / seconds
                self._logs.speed(step, seconds / (step - self._logged[0]), waiting)
                self._health.check_loader(seconds, self._feed.waited)
            self._logged, self._feed.waited = (step, now), 0.0
