"""This process's share of each batch, and the reasons to stop that all processes must agree on."""

import collections
import itertools
import queue
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxdepth.data.forgiving import forgiving
from jaxdepth.data.mixture import Mixture, Parts
from jaxdepth.data.samples import Samples
from jaxdepth.inference import familiarity
from jaxdepth.runtime import cluster
from jaxdepth.runtime.errors import InputError, Stalled, Stopped, Unreachable
from jaxdepth.training.plan import Plan

_WINDOW = 8  # steps between two exchanges of news, on many accelerators


def window() -> int:
    """A CPU's step is so long that an exchange costs nothing, and a stop should not wait."""
    fast = cluster.all_devices()[0].platform != "cpu"
    return _WINDOW if fast and cluster.share()[1] > 1 else 1


class Feed:
    """Call `take` before queueing a step and `settle` after, so that the devices never wait.

    It reads a window of batches ahead, so the processes need to agree only once in each window.
    """

    def __init__(
        self, plan: Plan, examples: list[Samples[Any]], done: int, signals: set[int]
    ) -> None:
        settings, devices = plan.settings.data, len(cluster.all_devices())
        self.waited = 0.0
        self._window, self._unread = window(), plan.settings.run.steps - done
        self._batches: collections.deque[Any] = collections.deque()
        self._own_counts: list[int] = []  # of replaced examples, in the batches not yet agreed on
        self._counts: collections.deque[int] = collections.deque()  # the same, over all processes
        self._news: Any = None
        self.last_images = collections.deque[np.ndarray](maxlen=familiarity.IMAGES)
        self._signals, self._timeout = signals, settings.timeout or None
        self._fault: InputError | None = None
        # Every process reads all of a part that does not divide, and only one may count it.
        self._counted = [cluster.leads() or share % devices == 0 for share in plan.shares]
        self._stream = Mixture(
            [forgiving(each, settings.max_unreadable) for each in examples],
            plan.shares,
            seed=plan.settings.run.seed,
            threads=settings.threads,
            done=done,
            share=cluster.share(),
            devices=devices,
            workers=settings.workers,
            crop=plan.crop,
        )

    def begin(self) -> BaseException | None:
        """Reads the first window, and settles."""
        for _ in range(self._window):
            self._read()
        return self.settle()

    def take(self) -> tuple[Any, int]:
        """The next batch, and the number of its examples that stand in for unreadable ones."""
        self._read()
        return self._batches.popleft(), self._counts.popleft()

    def place_next(self, place: Callable[[Any], Any]) -> None:
        if self._batches:
            self._batches[0] = place(self._batches[0])

    def _read(self) -> None:
        """One more batch. At a window's end, it starts telling the others how reading went."""
        if not self._unread:
            return
        asked, unreadable = time.monotonic(), 0
        try:
            if self._fault is None:
                self._batches.append(batch := self._next())
                if self._unread <= familiarity.IMAGES:
                    for part in batch:
                        self.last_images.extend(
                            part["frames"][:, 1] if "frames" in part else part["image"]
                        )
                flags = [part.pop("unreadable").sum() for part in batch]
                unreadable = sum(itertools.compress(flags, self._counted))
        except InputError as error:
            self._fault = error
        self.waited += time.monotonic() - asked
        self._own_counts.append(unreadable)
        self._unread -= 1
        if len(self._own_counts) == self._window or not self._unread:
            stops = (signal.SIGTERM in self._signals, signal.SIGINT in self._signals)
            news = (*stops, self._fault is not None, *self._own_counts)
            self._news, self._own_counts = cluster.total(np.array(news, np.int32)), []

    def settle(self) -> BaseException | None:
        """What to raise instead of training on. All processes agree on it."""
        if self._news is None:
            return None
        (terminated, interrupted, faults, *counts), self._news = (
            np.asarray(self._news).tolist(),
            None,
        )
        self._counts.extend(counts)
        if faults and not terminated:  # a scheduler's SIGTERM reaches the loader's workers too
            passing = isinstance(self._fault, Stalled | Unreachable)
            found = cluster.gather(self._fault and (str(self._fault), passing))
            message, passing = next(filter(None, found))
            return self._fault or (Unreachable if passing else InputError)(message)
        if interrupted:
            return KeyboardInterrupt()
        return Stopped() if terminated else None

    def close(self) -> None:
        if not isinstance(self._fault, Stalled):
            self._stream.close()

    def _next(self) -> Parts:
        outcome: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def read() -> None:
            try:
                outcome.put(next(self._stream))
            except BaseException as error:
                outcome.put(error)

        threading.Thread(target=read, daemon=True).start()
        try:
            found = outcome.get(timeout=self._timeout)
        except queue.Empty:
            raise Stalled(
                f"The loader gave no batch for {self._timeout:g} s. Check the data's disk or "
                "bucket, or raise data.timeout."
            ) from None
        if isinstance(found, InputError):
            raise found
        if isinstance(found, BaseException):
            raise InputError(f"A loader worker died: {found!r}.") from found
        return found
