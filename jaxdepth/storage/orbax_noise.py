"""Drops the tracebacks that Orbax prints about a fault which it also raises for us to explain."""

import logging
import sys
from typing import Any


def _without_traceback(entry: logging.LogRecord) -> bool:
    """Orbax logs a failed save several times over."""
    return not (entry.exc_info and "orbax" in entry.pathname)


class _WithoutLateReports:
    """Orbax closes its event loop at the first array that fails. TensorStore's threads go on, and
    each other array then reports to the closed loop, at any later time.
    """

    def __init__(self) -> None:
        self._hook = sys.unraisablehook

    def __call__(self, report: Any) -> None:
        if report.object is not None or str(report.exc_value) != "Event loop is closed":
            self._hook(report)


def silence_repeats() -> None:
    logging.getLogger("absl").addFilter(_without_traceback)
    if not isinstance(sys.unraisablehook, _WithoutLateReports):
        sys.unraisablehook = _WithoutLateReports()
