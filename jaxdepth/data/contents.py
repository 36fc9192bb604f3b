"""Fingerprints of what a run's examples are made from. They stay the same when the data moves."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from jaxdepth.data.samples import Samples

# By the name that a user knows them by: files, and the numbers that were read from small ones.
Contents = dict[str, list[Path | np.ndarray]]
_BUDGET = 2**28  # bytes that are read of one kind of file; more than that is sampled
_BLOCK = 2**12
_PROBED = 3  # examples of a reader that does not name its files


def digest(names: Sequence[str]) -> str:
    """Of the examples' names, in order. A pack's are long to read, so it has stored theirs."""
    stored = getattr(names, "digest", None)
    return stored or hashlib.sha256(os.fsencode("\n".join(names))).hexdigest()


def fingerprints(contents: Contents, share: tuple[int, int] = (0, 1)) -> dict[str, int]:
    """For `share`, the p-th of n parts of each list. `combine` joins those of all parts."""

    def fingerprint(items: Sequence[Path | np.ndarray]) -> int:
        def one(place: int) -> int:
            content = _sample(items[place], max(_BUDGET // len(items) // _BLOCK, 2))
            return int.from_bytes(hashlib.sha256(b"%d " % place + content).digest()[:8])

        with ThreadPoolExecutor(16) as pool:
            return sum(pool.map(one, range(share[0], len(items), share[1])))

    return {name: fingerprint(items) for name, items in contents.items()}


def combine(parts: Sequence[Mapping[str, int]]) -> dict[str, str]:
    return {name: f"{sum(part[name] for part in parts) % 2**64:016x}" for name in parts[0]}


def _sample(item: Path | np.ndarray, blocks: int) -> bytes:
    """A file's size, and evenly spaced blocks. A PNG's last one has a checksum of its pixels."""
    if isinstance(item, np.ndarray):
        return (np.nan_to_num(item.astype(float), nan=-1).round(5) + 0).tobytes()
    with item.open("rb") as file:
        size, parts = file.seek(0, os.SEEK_END), []
        if size <= blocks * _BLOCK:
            file.seek(0)
            return file.read()
        for block in range(1, min(blocks, 256) + 1):
            file.seek(size * block // min(blocks, 256) - _BLOCK)
            parts.append(file.read(_BLOCK))
    return b"%d " % size + b"".join(parts)


def probe(examples: Samples[Any]) -> dict[str, list[float]]:
    """The mean of each field of a few examples. Nothing for a reader whose answers vary."""

    def means(example: Mapping[str, Any]) -> dict[str, float]:
        return {name: float(np.mean(np.nan_to_num(v), dtype=float)) for name, v in example.items()}

    rows = list(map(means, examples.at_most(_PROBED)))
    if rows[0] != means(examples[0]):
        return {}
    return {name: [row[name] for row in rows] for name in rows[0]}
