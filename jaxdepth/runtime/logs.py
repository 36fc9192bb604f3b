"""Messages for the user. They all go through the `jaxdepth` logger of Python's `logging`."""

import logging

from rich.console import Console

# Progress bars share this console, so that a message appears above a bar and not through it.
console = Console(stderr=True, soft_wrap=True, markup=False, highlight=False, emoji=False)


class _ConsoleHandler(logging.Handler):
    """Print messages to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        console.print(prefix + record.getMessage())


def get_logger(name: str) -> logging.Logger:
    """Return the logger of a module. Importing this file has given it a way to the terminal."""
    return logging.getLogger(name)


def quieten() -> None:
    """Drop this process's messages and progress bars, because another process prints the same."""
    _package_logger.setLevel(logging.ERROR)
    console.quiet = True


_package_logger = logging.getLogger("jaxdepth")
_package_logger.addHandler(_ConsoleHandler())
# Abseil, which Orbax and Grain use, gives the root logger a handler that would repeat each message.
_package_logger.propagate = False
if _package_logger.level == logging.NOTSET:
    _package_logger.setLevel(logging.INFO)
