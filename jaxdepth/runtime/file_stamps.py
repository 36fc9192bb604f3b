"""A cheap way to tell that a file has changed, for the keys of the cache."""

from collections.abc import Iterable
from pathlib import Path


def file_stamps(files: Iterable[Path]) -> list[tuple[str, int, float]]:
    """Return the absolute path, the size and the time of the last change of each file."""
    stamps = []
    for file in files:
        status = file.stat()
        stamps.append((str(file.resolve()), status.st_size, status.st_mtime))
    return stamps
