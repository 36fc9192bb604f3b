"""Short hashes of what examples are made from. They stay the same when the data moves.

Runs and packs store them, so the way in which they are computed must not change.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from jaxdepth.data.example import Example
from jaxdepth.data.source import Contents, Source

_BUDGET = 2**28  # bytes that are read of one list of files; beyond that, files are sampled
_BLOCK = 2**12
_MOST_BLOCKS = 256  # of one file
_SAMPLED_EXAMPLES = 3

PartialFingerprints = dict[str, int | str]


def fingerprints(contents: Contents) -> dict[str, str]:
    """Return the fingerprint of each part of some data. A part that is a text is its own."""
    return combine([partial_fingerprints(contents, (0, 1))])


def partial_fingerprints(contents: Contents, process: tuple[int, int]) -> PartialFingerprints:
    """Hash the items that fall to one process, given as (its index, the number of processes)."""
    return {
        name: items if isinstance(items, str) else _sum_of_hashes(items, process)
        for name, items in contents.items()
    }


def combine(parts: Sequence[Mapping[str, int | str]]) -> dict[str, str]:
    """Return the fingerprints from the partial ones of all processes."""
    combined = {}
    for name, first in parts[0].items():
        if isinstance(first, str):
            combined[name] = first
        else:
            total = sum(int(part[name]) for part in parts)
            combined[name] = f"{total % 2**64:016x}"
    return combined


def sample_means(source: Source) -> dict[str, list[float]]:
    """Return the mean of each field in a few examples, to identify data that names no files.

    It returns nothing for a source that gives another answer when it is asked again.
    """
    rows = [_means(example) for example in source.at_most(_SAMPLED_EXAMPLES)]
    if rows[0] != _means(source[0]):
        return {}
    return {name: [row[name] for row in rows] for name in rows[0]}


def _means(example: Example) -> dict[str, float]:
    return {
        name: float(np.mean(np.nan_to_num(values), dtype=float)) if values.size else 0.0
        for name, values in example.items()
    }


def _sum_of_hashes(items: Sequence[Path | np.ndarray], process: tuple[int, int]) -> int:
    """Hash each item with its index, and add the hashes up, so that processes can share them."""

    def hash_item(index: int) -> int:
        blocks = max(_BUDGET // len(items) // _BLOCK, 2)
        content = _sample_bytes(items[index], blocks)
        return int.from_bytes(hashlib.sha256(b"%d " % index + content).digest()[:8])

    first, step = process
    with ThreadPoolExecutor(16) as pool:
        return sum(pool.map(hash_item, range(first, len(items), step)))


def _sample_bytes(item: Path | np.ndarray, blocks: int) -> bytes:
    """Return an array's rounded values, a small file, or a large file's size and some blocks.

    The blocks are evenly spaced and include the last, where a PNG has a checksum of its pixels.
    """
    if isinstance(item, np.ndarray):
        rounded = np.nan_to_num(item.astype(float), nan=-1).round(5)
        return (rounded + 0).tobytes()  # the sum turns -0.0 into 0.0
    with item.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        if size <= blocks * _BLOCK:
            file.seek(0)
            return file.read()
        count = min(blocks, _MOST_BLOCKS)
        parts = []
        for block in range(1, count + 1):
            file.seek(size * block // count - _BLOCK)
            parts.append(file.read(_BLOCK))
    return b"%d " % size + b"".join(parts)
