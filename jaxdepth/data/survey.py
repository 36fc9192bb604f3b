"""Going through a whole split, to find its problems and the range of its labels."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from jaxdepth.data.example import Example
from jaxdepth.data.scoring import Scoring
from jaxdepth.data.source import Remarks
from jaxdepth.runtime.errors import InputError, Unreachable, describe

T = TypeVar("T")
_MANY_PAST_CAP = 0.1  # as a fraction of the labels
_checked_items = contextvars.ContextVar("checked_items", default=slice(None))


@contextlib.contextmanager
def checking_share(process_index: int, process_count: int) -> Iterator[None]:
    """Make `find_problems` check only this process's share of the files. Others check the rest."""
    token = _checked_items.set(slice(process_index, None, process_count))
    try:
        yield
    finally:
        _checked_items.reset(token)


def find_problems(items: Sequence[T], check: Callable[[T], object]) -> list[str]:
    """Return one message for each item whose check raises. Threads hide a network's latency."""

    def problem_of(item: T) -> str | None:
        try:
            check(item)
        except Unreachable:
            raise
        except (InputError, OSError) as error:
            return describe(error)
        return None

    with ThreadPoolExecutor(16) as pool:
        messages = pool.map(problem_of, items[_checked_items.get()])
        return [message for message in messages if message]


def summarise_labels(
    items: Sequence[T],
    check: Callable[[T], None],
    read: Callable[[T], Example],
    scoring: Scoring,
    where: str,
) -> tuple[dict[str, Any], list[str]]:
    """Read every frame of a split, and return a summary of its labels and a list of problems.

    The summary has the counts of frames, the range of depth, and the fractions of pixels that are
    holes and that are past the cap. `where` names the split in messages.
    """
    holes: list[float] = []
    past_cap: list[float] = []
    ranges: list[np.ndarray] = []

    def measure(item: T) -> None:
        check(item)
        frame = read(item)
        depth = frame["depth"]
        holes.append(float(np.mean(depth == 0)))
        if depth.any():
            past_cap.append(fraction_past_cap(frame, scoring))
            ranges.append(np.percentile(depth[depth > 0], (0, 50, 100)))

    problems = find_problems(items, measure)
    summary: dict[str, Any] = {"listed": len(items), "usable": len(ranges)}
    if ranges:
        low, middle, high = np.array(ranges, float).T
        summary["depth"] = {"min": low.min(), "median": np.median(middle), "max": high.max()}
        # Sorted, so that the order in which the threads finished cannot change the sums.
        summary["holes"] = np.mean(sorted(holes))
        summary["beyond_cap"] = np.mean(sorted(past_cap))
    empty = len(holes) - len(ranges)
    if empty:
        problems.append(f"{empty} of the {len(items)} frames in {where} have no valid pixel.")
    return summary, problems


def fraction_past_cap(frame: Example, scoring: Scoring) -> float:
    """Return the fraction of a frame's labels that are too far to be learned or scored."""
    too_far = np.count_nonzero(frame["depth"] >= scoring.of(frame).max_depth)
    return float(too_far / (np.count_nonzero(frame["depth"]) or 1))


def cap_remarks(fraction: float, scoring: Scoring, where: str, stated: bool) -> Remarks:
    """Return a note on the labels past the depth cap, or a problem if there are many.

    It is never a problem if the user or a published protocol has `stated` that cap.
    """
    percent = f"{fraction:.0%}" if fraction >= 0.01 else "Under 1%"
    counted = (
        f"{percent} of the labels in {where} are past the depth cap of "
        f"{scoring.max_depth:g} m, and are neither learned nor scored."
    )
    if fraction > _MANY_PAST_CAP and not stated:
        return Remarks(problems=[f"{counted} Check the unit, or state the cap: max_depth=METRES."])
    return Remarks(notes=[counted] if fraction else [])
