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
    """The lines `IMAGE,DEPTH` of a CSV file, with paths from `root`.

    A header is optional. If it names the columns `image` and `depth`, they may stand anywhere.
    """
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    delimiter = max(",;\t", key=text.count)
    pairs: list[tuple[Path, Path]] = []
    columns: list[int] = []
    for number, line in enumerate(text.splitlines(), start=1):
        row = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
        cells = [cell.strip() for cell in row]
        if not any(cells):
            continue
        if not pairs and {"image", "depth"} <= set(names := [cell.lower() for cell in cells]):
            columns = [names.index("image"), names.index("depth")]
            continue
        cells = [cells[column] for column in columns if column < len(cells)] if columns else cells
        paths = [Path(cell.replace("\\", "/")) for cell in cells if cell]
        if len(paths) != 2 or {"\0", "\ufffd"} & set("".join(cells)):
            raise InputError(
                f"{file}, line {number}: expected 'IMAGE,DEPTH' in UTF-8, not {line[:80]!r}."
            )
        if pairs or any(path.suffix for path in paths):
            pairs.append((root / paths[0].as_posix(), root / paths[1].as_posix()))
    if not pairs:
        raise InputError(f"{file} lists no frames.")
    return pairs
