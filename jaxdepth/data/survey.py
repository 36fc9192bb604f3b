"""Going through a whole split, for its problems and the range of its labels."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from jaxdepth.data.samples import Labelled
from jaxdepth.errors import InputError

T = TypeVar("T")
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
        except (InputError, OSError) as error:
            return str(error)
        return None

    with ThreadPoolExecutor(16) as pool:
        return [message for message in pool.map(problem, items[_share.get()]) if message]


def summarise_labels(
    items: Sequence[T], check: Callable[[T], None], read: Callable[[T], Labelled], where: str
) -> tuple[dict[str, Any], list[str]]:
    """Reads every frame. Returns the counts, depth range and share of holes, and the problems."""
    holes: list[float] = []
    ranges: list[np.ndarray] = []

    def measure(item: T) -> None:
        check(item)
        depth = read(item).depth
        holes.append(float(np.mean(depth == 0)))
        if depth.any():
            ranges.append(np.percentile(depth[depth > 0], (0, 50, 100)))

    problems = find_problems(items, measure)
    summary: dict[str, Any] = {"listed": len(items), "usable": len(ranges)}
    if ranges:
        low, middle, high = np.array(ranges, float).T
        summary["depth"] = {"min": low.min(), "median": np.median(middle), "max": high.max()}
        summary["holes"] = np.mean(sorted(holes))
    if empty := len(holes) - len(ranges):
        problems.append(f"{empty} of the {len(items)} frames in {where} have no valid pixel.")
    return summary, problems
