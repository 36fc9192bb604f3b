"""Lists of images and their labels: CSV, or separated by spaces as BTS and its heirs write them."""

import re
from pathlib import Path
from typing import NamedTuple

from jaxdepth.formats.text import find_delimiter, is_comment, read_lines, split_cells
from jaxdepth.runtime.errors import InputError

_HEADINGS = (("image", "images", "rgb", "color"), ("depth", "depths", "label", "gt"))


class PairList(NamedTuple):
    pairs: list[tuple[Path, Path]]
    notes: list[str]


def read_pairs(file: Path, root: Path) -> PairList:
    """The lines `IMAGE,DEPTH` or `IMAGE DEPTH [FOCAL]`, with paths from `root`.

    A header is optional. If it names the columns `image` and `depth`, they may stand anywhere.
    """
    lines = read_lines(file)
    delimiter = find_delimiter("".join(line for _, line in lines if not is_comment(line)))
    pairs: list[tuple[Path, Path]] = []
    columns: list[int] = []
    unlabelled = 0
    for number, line in lines:
        cells = split_cells(line.lstrip("# ") if is_comment(line) else line, delimiter)
        names = [re.sub(r"[ _]?(path|file)$", "", cell.lower()) for cell in cells]
        found = [[n for n, name in enumerate(names) if name in each] for each in _HEADINGS]
        if all(found) and not pairs:
            columns = [places[0] for places in found]
            continue
        if is_comment(line) or not (pairs or re.search(r"\.[A-Za-z]", line)):  # a title
            continue
        if columns:
            cells = [cells[column] for column in columns if column < len(cells)]
        cells = [cell.replace("\\", "/") for cell in cells if cell]
        if len(cells) == 3 and re.fullmatch(r"\d+([.,]\d*)?", cells[2]):
            cells.pop()
        if len(cells) != 2 or "\ufffd" in "".join(cells):
            raise InputError(
                f"{file}, line {number}: expected 'IMAGE,DEPTH' or 'IMAGE DEPTH' in UTF-8, not "
                f"{line[:80]!r}."
            )
        if cells[1] == "None":
            unlabelled += 1
        else:
            pairs.append((_under(root, cells[0]), _under(root, cells[1])))
    if not pairs:
        raise InputError(f"{file} lists no frames.")
    note = f"Left out {unlabelled} lines of {file}: their label is None."
    return PairList(pairs, [note] if unlabelled else [])


def _under(root: Path, name: str) -> Path:
    """In BTS's lists, a leading slash still means under the root."""
    if name.startswith("/") and not Path(name).exists():
        name = name.lstrip("/")
    return root / Path(name).as_posix()
