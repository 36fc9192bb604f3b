"""Run each side of a benchmark in its own process, so that its memory and threads are its alone."""

import contextlib
import importlib
import multiprocessing
import resource
import sys
import time
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any

from jaxdepth.runtime.tuning import keep_freed_memory


class Contender:
    """Call the methods of `module.Side(**options)` in another process, and keep its figures.

    With `reuse_memory`, that process gets the allocator settings of jaxdepth's command line.
    """

    def __init__(self, module: str, reuse_memory: bool, **options: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        arguments = (far_end, module, reuse_memory, options)
        self._process = context.Process(target=_serve, args=arguments)
        self._process.start()
        far_end.close()
        self.figures: dict[str, Any] = {}

    def call(self, method: str, *arguments: Any, limit: float | None = None) -> Any:
        """Return a method's result. Raise TimeoutError after `limit` s, or EOFError if it died."""
        self._pipe.send((method, arguments))
        if not self._pipe.poll(limit):
            raise TimeoutError(f"no result within {limit:.0f} s")
        return self._pipe.recv()

    def time(self, steps: int) -> float:
        """Return the mean seconds of so many steps in a row."""
        started = time.perf_counter()
        self.call("steps", steps)
        return (time.perf_counter() - started) / steps

    def close(self) -> None:
        """End the process."""
        with contextlib.suppress(OSError):
            self._pipe.send(None)
        self._process.join(5)
        self._process.kill()
        self._process.join()


def time_in_turns(
    contenders: Mapping[str, Contender], rounds: int, steps: int = 1
) -> dict[str, list[float]]:
    """Return each contender's seconds in every round. The order alternates, after a warm-up."""
    names = list(contenders)
    for name in names:
        contenders[name].time(steps)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(rounds):
        names.reverse()
        for name in names:
            seconds[name].append(contenders[name].time(steps))
    return seconds


def _serve(pipe: Connection, module: str, reuse_memory: bool, options: dict[str, Any]) -> None:
    if reuse_memory:
        keep_freed_memory()
    side = importlib.import_module(module).Side(**options)
    side.host_memory = _peak_memory
    for method, arguments in iter(pipe.recv, None):
        pipe.send(getattr(side, method)(*arguments))


def _peak_memory() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
