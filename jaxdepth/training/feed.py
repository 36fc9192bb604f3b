"""This process's share of each batch, and the reasons to stop that all processes must agree on."""

import itertools
import queue
import signal
import threading
import time
from typing import Any

import numpy as np

from jaxdepth.data.forgiving import forgiving
from jaxdepth.data.mixture import Mixture, Parts
from jaxdepth.data.samples import Samples
from jaxdepth.system import cluster
from jaxdepth.system.errors import InputError, Stalled, Stopped
from jaxdepth.training.plan import Plan


class Feed:
    """Call `fetch` before queueing a step and `settle` after, so that the devices never wait."""

    def __init__(
        self, plan: Plan, examples: list[Samples[Any]], done: int, signals: set[int]
    ) -> None:
        settings, devices = plan.settings.data, len(cluster.all_devices())
        self.batch: Any = ()
        self.unreadable = 0  # examples replaced in `batch`, over all processes
        self.waited = 0.0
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

    def fetch(self) -> None:
        """Gets the next batch, and starts telling the other processes how that went."""
        asked, unreadable = time.monotonic(), 0
        try:
            self.batch = self._next()
            flags = [part.pop("unreadable").sum() for part in self.batch]
            unreadable = sum(itertools.compress(flags, self._counted))
        except InputError as error:
            self._fault = error
        self.waited += time.monotonic() - asked
        stops = (signal.SIGTERM in self._signals, signal.SIGINT in self._signals)
        news = (*stops, self._fault is not None, unreadable)
        self._news = cluster.total(np.array(news, np.int32))

    def settle(self) -> BaseException | None:
        """What to raise instead of training on the fetched batch. All processes agree on it."""
        terminated, interrupted, faults, self.unreadable = np.asarray(self._news).tolist()
        if faults and not terminated:  # a scheduler's SIGTERM reaches the loader's workers too
            messages = cluster.gather(self._fault and str(self._fault))
            return self._fault or InputError(next(filter(None, messages)))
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
