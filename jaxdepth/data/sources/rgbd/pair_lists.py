"""Lists of images and their labels: CSV, or separated by spaces as BTS writes them."""

import re
from pathlib import Path
from typing import NamedTuple

from jaxdepth.formats.text import find_delimiter, is_comment, read_lines, split_cells
from jaxdepth.runtime.errors import InputError

_IMAGE_HEADINGS = ("image", "images", "rgb", "color")
_DEPTH_HEADINGS = ("depth", "depths", "label", "gt")
_FILE_SUFFIX = re.compile(r"\.[A-Za-z]")
_FOCAL_LENGTH = re.compile(r"\d+([.,]\d*)?")


class PairList(NamedTuple):
    """The files that a list names, and notes on the lines that were left out."""

    pairs: list[tuple[Path, Path]]
    notes: list[str]


def read_pairs(file: Path, root: Path) -> PairList:
    """Read the lines `IMAGE,DEPTH` or `IMAGE DEPTH [FOCAL]`, whose paths begin at `root`.

    A header is optional. If it names the columns `image` and `depth`, they may stand anywhere.
    """
    lines = read_lines(file)
    delimiter = find_delimiter("\n".join(line for _, line in lines if not is_comment(line)))
    pairs: list[tuple[Path, Path]] = []
    columns: list[int] = []
    unlabelled = 0
    for number, line in lines:
        cells = split_cells(line.lstrip("# ") if is_comment(line) else line, delimiter)
        named_columns = [] if pairs else _columns_of_header(cells)
        if named_columns:
            columns = named_columns
            continue
        is_title = not pairs and not _FILE_SUFFIX.search(line)
        if is_title or is_comment(line):
            continue

        paths = _paths_in(cells, columns)
        if len(paths) != 2 or "\ufffd" in "".join(paths):
            raise InputError(
                f"{file}, line {number}: expected 'IMAGE,DEPTH' or 'IMAGE DEPTH' in UTF-8, not "
                f"{line[:80]!r}."
            )
        image, depth = paths
        if depth == "None":
            unlabelled += 1
        else:
            pairs.append((_under(root, image), _under(root, depth)))
    if not pairs:
        raise InputError(f"{file} lists no frames.")
    note = f"Left out {unlabelled} lines of {file}: their label is None."
    return PairList(pairs, [note] if unlabelled else [])


def _columns_of_header(cells: list[str]) -> list[int]:
    """Return the columns of the image and of the depth, or none if the line is no header."""
    names = [re.sub(r"[ _]?(path|file)$", "", cell.lower()) for cell in cells]
    images = [column for column, name in enumerate(names) if name in _IMAGE_HEADINGS]
    depths = [column for column, name in enumerate(names) if name in _DEPTH_HEADINGS]
    return [images[0], depths[0]] if images and depths else []


def _paths_in(cells: list[str], columns: list[int]) -> list[str]:
    """Return the cells that name files: those in `columns`, or else all but a focal length."""
    if columns:
        cells = [cells[column] for column in columns if column < len(cells)]
    paths = [cell.replace("\\", "/") for cell in cells if cell]
    if len(paths) == 3 and _FOCAL_LENGTH.fullmatch(paths[2]):
        paths.pop()
    return paths


def _under(root: Path, name: str) -> Path:
    """Return the path of a listed file. In BTS's lists, even `/NAME` lies under the root."""
    if name.startswith("/") and not Path(name).exists():
        name = name.lstrip("/")
    return root / Path(name).as_posix()
