"""This process's share of each batch, and the reasons to stop that all processes must agree on."""

import queue
import signal
import sys
import threading
import time
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxdepth import cluster
from jaxdepth.data.pipeline import batches
from jaxdepth.data.samples import Samples
from jaxdepth.errors import InputError, Stalled, Stopped, describe


def forgiving(examples: Samples[Any], limit: int) -> Samples[Any]:
    """The next example stands in for one that cannot be read, for up to `limit` different ones."""
    bad: dict[int, str] = {}

    def read(first: int) -> dict[str, Any]:
        for tries in range(len(examples)):
            index = (first + tries) % len(examples)
            try:
                return {**examples[index], "unreadable": np.int32(tries > 0)}
            except (InputError, OSError) as error:
                known, bad[index] = index in bad, describe(error)
                if len(bad) > limit:
                    break
                if not known:
                    print(f"Skipping {examples.names[index]}. {bad[index]}", file=sys.stderr)
        raise InputError(
            f"{len(bad)} of {len(examples)} examples cannot be read, and data.max_unreadable is "
            f"{limit}. The last one: {bad[index]}"
        )

    return Samples(examples.names, read)


class Feed:
    """Call `fetch` before queueing a step and `settle` after, so that the devices never wait."""

    def __init__(
        self, examples: Samples[Any], config: ConfigDict, done: int, signals: set[int]
    ) -> None:
        self.batch: dict[str, np.ndarray] = {}
        self.unreadable = 0  # examples replaced in `batch`, over all processes
        self.waited = 0.0
        self._signals, self._timeout = signals, config.data.timeout or None
        self._fault: InputError | None = None
        self._stream = batches(
            forgiving(examples, config.data.max_unreadable),
            batch_size=config.batch_size,
            seed=config.seed,
            start=done * config.batch_size,
            threads=config.data.threads,
            share=cluster.share(),
        )

    def fetch(self) -> None:
        """Gets the next batch, and starts telling the other processes how that went."""
        asked, unreadable = time.monotonic(), 0
        try:
            self.batch = self._next()
            unreadable = self.batch.pop("unreadable").sum()
        except InputError as error:
            self._fault = error
        self.waited += time.monotonic() - asked
        stops = (signal.SIGTERM in self._signals, signal.SIGINT in self._signals)
        news = (*stops, self._fault is not None, unreadable)
        self._news = cluster.total(np.array(news, np.int32))

    def settle(self) -> BaseException | None:
        """What to raise instead of training on the fetched batch. All processes agree on it."""
        terminated, interrupted, faults, self.unreadable = np.asarray(self._news).tolist()
        if faults:
            messages = cluster.gather(self._fault and str(self._fault))
            return self._fault or InputError(next(filter(None, messages)))
        if interrupted:
            return KeyboardInterrupt()
        return Stopped() if terminated else None

    def close(self) -> None:
        if not isinstance(self._fault, Stalled):
            self._stream.close()

    def _next(self) -> dict[str, np.ndarray]:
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
