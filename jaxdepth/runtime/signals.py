"""SIGTERM and Ctrl-C, as requests to save and stop."""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def stop_requests() -> Iterator[set[int]]:
    """The signals that have come, instead of ending the process. A second Ctrl-C does end it."""
    received: set[int] = set()

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT:
            if number in received:
                raise KeyboardInterrupt
            os.write(2, b"\nSaving after this step. Press Ctrl-C again to leave at once.\n")
        received.add(number)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                if number == signal.SIGINT and signal.getsignal(number) == signal.SIG_IGN:
                    continue  # a shell's background job
                stack.callback(signal.signal, number, signal.signal(number, note) or signal.SIG_DFL)
        yield received


@contextlib.contextmanager
def leave_on_second_interrupt() -> Iterator[None]:
    """For the command line. Python's own handlers wait until a compile or a save has returned."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = socket.socketpair()

    def watch() -> None:
        count = 0
        with reader:
            while numbers := reader.recv(16):
                if (count := count + numbers.count(signal.SIGINT)) > 1:
                    os.write(2, b"\njaxdepth: interrupted. Earlier checkpoints are intact.\n")
                    os._exit(130)

    threading.Thread(target=watch, daemon=True).start()
    with writer:
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)
