"""Finding files, and reading CSV lists of pairs."""

import csv
from collections.abc import Collection
from pathlib import Path

from jaxdepth.errors import InputError


def visible(root: Path, pattern: str, suffixes: Collection[str] = ()) -> list[Path]:
    """What matches the glob, in order, less hidden files such as macOS leaves beside each one."""
    return sorted(
        path
        for path in root.glob(pattern)
        if not any(part.startswith(".") for part in path.relative_to(root).parts)
        and (not suffixes or path.suffix.lower() in suffixes)
    )


def read_pairs(file: Path, root: Path) -> list[tuple[Path, Path]]:
    """The lines `IMAGE,DEPTH` of a CSV file, with paths from `root`. A header is optional."""
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    pairs: list[tuple[Path, Path]] = []
    for number, line in enumerate(lines, start=1):
        cells = [cell.strip() for cell in next(csv.reader([line[:10_000]], skipinitialspace=True))]
        paths = [root / cell.replace("\\", "/") for cell in cells if cell]
        if not paths:
            continue
        if len(paths) != 2 or "\0" in line or "\ufffd" in line:
            raise InputError(
                f"{file}, line {number}: expected 'IMAGE,DEPTH' in UTF-8, not {line[:80]!r}."
            )
        if pairs or any(path.suffix for path in paths):
            pairs.append((paths[0], paths[1]))
    if not pairs:
        raise InputError(f"{file} lists no frames.")
    return pairs
