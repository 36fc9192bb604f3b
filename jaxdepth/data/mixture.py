"""Several sources in one batch. Each fills a fixed share of it, so the step's shapes are static."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxdepth.data.pipeline import batches
from jaxdepth.data.samples import Samples
from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.errors import InputError

Parts = tuple[dict[str, np.ndarray], ...]  # a batch: one part for each source
_SLACK = 0.05  # how far a share may be from its weight, so that it divides among more devices


def batch_shares(weights: Sequence[float], batch_size: int, accumulate: int) -> list[int]:
    """The examples of each source in a batch: at least one in each accumulated part.

    They do not depend on the devices, so a run resumes exactly on any number of those.
    """
    if batch_size < len(weights) * accumulate:
        raise InputError(
            f"A mixture of {len(weights)} sources needs a batch_size of at least "
            f"{len(weights) * accumulate}, not {batch_size}."
        )
    wanted = (
        batch_size * (np.array(weights) / max(weights)) / sum(w / max(weights) for w in weights)
    )
    best, unit = _rounded(wanted, accumulate), 2 * accumulate
    while batch_size % unit == 0 and batch_size >= len(weights) * unit:
        if np.allclose(coarser := _rounded(wanted, unit), wanted, rtol=_SLACK):
            best = coarser
        unit *= 2
    return best.tolist()


def _rounded(wanted: np.ndarray, unit: int) -> np.ndarray:
    """Multiples of `unit` with the same sum. Each further unit goes to whichever lacks most."""
    shares = np.full(len(wanted), unit)
    while shares.sum() < round(wanted.sum()):
        shares[np.argmax(wanted - shares)] += unit
    return shares


class Mixture(Iterator[Parts]):
    """The batches after the first `done`. Each source has its own order and its own epochs.

    With `share=(p, n)`, it reads the p-th of n runs of each part that divides among `devices`, and
    the whole of any other.
    """

    def __init__(
        self,
        sources: Sequence[Samples[Any]],
        shares: Sequence[int],
        *,
        seed: int,
        threads: int,
        done: int = 0,
        share: tuple[int, int] = (0, 1),
        devices: int = 1,
        workers: int = 0,
        crop: Size | None = None,
    ) -> None:
        self.streams = [
            batches(
                examples,
                batch_size=size,
                seed=seed + n,
                start=done * size,
                threads=threads,
                share=(0, 1) if size % devices else share,
                crop=crop,
                workers=workers,
            )
            for n, (examples, size) in enumerate(zip(sources, shares, strict=True))
        ]

    def __next__(self) -> Parts:
        return tuple(next(stream) for stream in self.streams)

    def close(self) -> None:
        for stream in self.streams:
            stream.close()
