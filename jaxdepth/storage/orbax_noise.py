"""Hide the tracebacks that Orbax prints for an error which it also raises for us to explain."""

import logging
import sys
from typing import Any


def silence_repeats() -> None:
    """Filter Orbax's repeated reports of a failed save, for the rest of this process."""
    logging.getLogger("absl").addFilter(_is_not_orbax_traceback)
    if not isinstance(sys.unraisablehook, _LateReportFilter):
        sys.unraisablehook = _LateReportFilter()


def _is_not_orbax_traceback(record: logging.LogRecord) -> bool:
    return not (record.exc_info and "orbax" in record.pathname)


class _LateReportFilter:
    """A `sys.unraisablehook` that drops "Event loop is closed", and passes on everything else.

    Orbax closes its event loop at the first array that fails. TensorStore's threads go on, and
    every other array then reports to the closed loop, at any later time.
    """

    def __init__(self) -> None:
        self._previous_hook = sys.unraisablehook

    def __call__(self, report: Any) -> None:
        if report.object is not None or str(report.exc_value) != "Event loop is closed":
            self._previous_hook(report)
