"""One side of a benchmark in a process of its own, so that memory and threads are its alone."""

import contextlib
import importlib
import multiprocessing
import resource
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

from jaxdepth.runtime.tuning import keep_freed_memory


def _serve(pipe: Connection, module: str, reuse_memory: bool, options: dict[str, Any]) -> None:
    if reuse_memory:
        keep_freed_memory()
    side = importlib.import_module(module).Side(**options)
    side.host_memory = lambda: (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        * (1 if sys.platform == "darwin" else 1024)
    )
    for method, arguments in iter(pipe.recv, None):
        pipe.send(getattr(side, method)(*arguments))


class Contender:
    """Calls the methods of `module.Side(**options)`, and keeps its figures."""

    def __init__(self, module: str, reuse_memory: bool, **options: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(far_end, module, reuse_memory, options)
        )
        self._process.start()
        far_end.close()
        self.figures: dict[str, Any] = {}

    def call(self, method: str, *arguments: Any, limit: float | None = None) -> Any:
        """Raises TimeoutError after `limit` seconds, and EOFError if the process has died."""
        self._pipe.send((method, arguments))
        if not self._pipe.poll(limit):
            raise TimeoutError(f"no result within {limit:.0f} s")
        return self._pipe.recv()

    def time(self, steps: int) -> float:
        """Seconds for each of `steps` steps in a row."""
        started = time.perf_counter()
        self.call("steps", steps)
        return (time.perf_counter() - started) / steps

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._pipe.send(None)
        self._process.join(5)
        self._process.kill()
        self._process.join()
