"""Going through a whole split, for its problems and the range of its labels."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from jaxdepth.data.samples import Labelled, Remarks, Scoring
from jaxdepth.runtime.errors import InputError, Unreachable, describe

T = TypeVar("T")
_MANY = 0.1  # of the labels
_share = contextvars.ContextVar("share", default=slice(None))


@contextlib.contextmanager
def checking_share(part: int, parts: int) -> Iterator[None]:
    """Inside, `find_problems` checks one of `parts` shares. Other processes check the rest."""
    token = _share.set(slice(part, None, parts))
    try:
        yield
    finally:
        _share.reset(token)


def find_problems(items: Sequence[T], check: Callable[[T], object]) -> list[str]:
    """One message for each bad item. Threads hide the latency of a network disk."""

    def problem(item: T) -> str | None:
        try:
            check(item)
        except Unreachable:
            raise
        except (InputError, OSError) as error:
            return describe(error)
        return None

    with ThreadPoolExecutor(16) as pool:
        return [message for message in pool.map(problem, items[_share.get()]) if message]


def summarise_labels(
    items: Sequence[T],
    check: Callable[[T], None],
    read: Callable[[T], Labelled],
    scoring: Scoring,
    where: str,
) -> tuple[dict[str, Any], list[str]]:
    """Reads every frame. Returns the counts, depth range and share of holes, and the problems."""
    holes: list[float] = []
    beyond: list[float] = []
    ranges: list[np.ndarray] = []

    def measure(item: T) -> None:
        check(item)
        depth = (frame := read(item)).depth
        holes.append(float(np.mean(depth == 0)))
        if depth.any():
            beyond.append(beyond_cap(frame, scoring))
            ranges.append(np.percentile(depth[depth > 0], (0, 50, 100)))

    problems = find_problems(items, measure)
    summary: dict[str, Any] = {"listed": len(items), "usable": len(ranges)}
    if ranges:
        low, middle, high = np.array(ranges, float).T
        summary["depth"] = {"min": low.min(), "median": np.median(middle), "max": high.max()}
        summary["holes"] = np.mean(sorted(holes))
        summary["beyond_cap"] = np.mean(sorted(beyond))
    if empty := len(holes) - len(ranges):
        problems.append(f"{empty} of the {len(items)} frames in {where} have no valid pixel.")
    return summary, problems


def beyond_cap(frame: Labelled, scoring: Scoring) -> float:
    """The share of a frame's labels that are too far to be learned or scored."""
    far = np.count_nonzero(frame.depth >= scoring.of(frame).max_depth)
    return float(far / (np.count_nonzero(frame.depth) or 1))


def cap_remarks(share: float, scoring: Scoring, where: str, stated: bool) -> Remarks:
    """Many labels past a cap are a problem, unless the user or a protocol has `stated` that cap."""
    percent = f"{share:.0%}" if share >= 0.01 else "Under 1%"
    counted = (
        f"{percent} of the labels in {where} are past the depth cap of "
        f"{scoring.max_depth:g} m, and are neither learned nor scored."
    )
    if share > _MANY and not stated:
        return Remarks(problems=[f"{counted} Check the unit, or state the cap: max_depth=METRES."])
    return Remarks(notes=[counted] if share else [])
