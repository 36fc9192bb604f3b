"""Ending a job in words when a process never comes, or falls silent.

JAX would abort it a little later, with a C++ trace. No exception can reach a thread that waits in a
collective, so these end the process.
"""

import atexit
import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from jaxdepth.runtime import environment

MARGIN = 30  # seconds by which JAX's own limits exceed ours
_FOLDER, _LEFT = "jaxdepth/pulse/", "left"
RESTART = "Start them all again: the same command resumes from the last checkpoint."


def _leave(message: str) -> NoReturn:
    print(f"jaxdepth: {message}", file=sys.stderr, flush=True)
    os._exit(environment.number("JAXDEPTH_RESTART_STATUS"))


@contextlib.contextmanager
def joining(seconds: int) -> Iterator[None]:
    late = (
        f"not all processes have joined within {seconds} s. Check that each has started and can "
        "reach the first, or raise JAXDEPTH_JOIN_TIMEOUT."
    )
    waiting = "Waiting for the other processes."
    timers = [
        threading.Timer(seconds, _leave, [late]),
        threading.Timer(min(30, seconds / 2), lambda: print(waiting, file=sys.stderr, flush=True)),
    ]
    for timer in timers:
        timer.start()
    try:
        yield
    finally:
        for timer in timers:
            timer.cancel()


def watch(client: Any, index: int, count: int, seconds: int) -> None:
    """Each process counts its pulse up in JAX's key-value store, and reads the others'."""
    period, leaving = seconds / 15, threading.Event()
    heard, pulses = dict.fromkeys(range(count), time.monotonic()), dict[int, str]()

    def beat() -> None:
        with contextlib.suppress(RuntimeError):  # the store is gone, and `judge` will say so
            while not leaving.wait(period):
                client.key_value_set(f"{_FOLDER}{index}", str(time.monotonic()), True)
                for key, pulse in client.key_value_dir_get(_FOLDER):
                    process = int(key.rpartition("/")[2])
                    if pulse == _LEFT or pulse != pulses.get(process):
                        heard[process], pulses[process] = time.monotonic(), pulse
            client.key_value_set(f"{_FOLDER}{index}", _LEFT, True)

    def judge() -> None:
        # The first process holds the store, and JAX aborts the others once that ends.
        limit = seconds + (3 * period if index == 0 else 0)
        while not leaving.wait(period):
            late = (n for n, when in heard.items() if time.monotonic() - when > limit)
            if silent := [n for n in late if n != index]:
                _leave(f"process {silent[0]} has been silent for {seconds} s. {RESTART}")

    def finish() -> None:
        leaving.set()
        beating.join(seconds)

    (beating := threading.Thread(target=beat, daemon=True)).start()
    threading.Thread(target=judge, daemon=True).start()
    atexit.register(finish)
