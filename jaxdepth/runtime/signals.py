"""Treat SIGTERM and Ctrl-C as requests to save and stop.

Messages here are written straight to standard error: a signal can arrive while the logger's lock is
held.
"""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Iterator


def _in_main_thread() -> bool:
    """Return whether this thread may set signal handlers."""
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def stop_requests() -> Iterator[set[int]]:
    """Collect SIGTERM and SIGINT in a set, instead of ending the process.

    A second Ctrl-C does end it. Outside the main thread, the set stays empty.
    """
    received: set[int] = set()

    def record(number: int, _: object) -> None:
        if number == signal.SIGINT:
            if number in received:
                raise KeyboardInterrupt
            os.write(2, b"\nSaving after this step. Press Ctrl-C again to leave at once.\n")
        received.add(number)

    with contextlib.ExitStack() as stack:
        if _in_main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                if number == signal.SIGINT and signal.getsignal(number) == signal.SIG_IGN:
                    continue  # a shell's background job
                previous_handler = signal.signal(number, record) or signal.SIG_DFL
                stack.callback(signal.signal, number, previous_handler)
        yield received


@contextlib.contextmanager
def leave_on_second_interrupt() -> Iterator[None]:
    """End the process at the second Ctrl-C, even during a compile or a save.

    Python's own handlers wait until such a call returns. This is for the command line only.
    """
    if not _in_main_thread():
        yield
        return
    reader, writer = socket.socketpair()

    def count_interrupts() -> None:
        count = 0
        with reader:
            while numbers := reader.recv(16):
                count += numbers.count(signal.SIGINT)
                if count > 1:
                    os.write(2, b"\njaxdepth: interrupted. Earlier checkpoints are intact.\n")
                    os._exit(130)

    threading.Thread(target=count_interrupts, daemon=True).start()
    with writer:
        writer.setblocking(False)
        previous_descriptor = signal.set_wakeup_fd(writer.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous_descriptor)
