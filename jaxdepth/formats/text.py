"""Read text files of numbers: plain rows, and tables under a header.

One rule holds for all of them:

- The delimiter is the first of semicolon, tab and comma that most lines contain, or else spaces.
- Between semicolons, a cell such as `1,5` has a decimal comma, as spreadsheets write it in many
  languages. A file with such a cell may have no decimal point, and no other comma in a number.
- Blank lines, lines that begin with `#`, a byte order mark and Windows line ends are ignored.
"""

import csv
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdepth.runtime.errors import InputError, explain

Line = tuple[int, str]  # its number from 1, and its text
# A column's accepted names, and for each unit that its header may state, the factor to our unit.
Column = tuple[Collection[str], Mapping[str, float]]
_Cells = dict[int, list[str]]  # by line number

_MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_WORD = re.compile(r'[^\s,;\[\]"#]+')
_SAMPLED_LINES = 50  # those that may hold the header, and those that decide the delimiter
_LONGEST_LINE = 10_000  # characters; `csv` raises for a huge cell


def read_lines(file: Path) -> list[Line]:
    """Return the numbered lines of a UTF-8 file, without those that hold only delimiters."""
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read {file}: {explain(error)}") from error
    if "\0" in text:
        raise InputError(f"{file} is not text in UTF-8. If it is UTF-16, save it as UTF-8.")
    lines = enumerate(text.splitlines(), 1)
    return [(number, line) for number, line in lines if not re.fullmatch(r'[\s,;"]*', line)]


def is_comment(line: str) -> bool:
    """Return whether a line begins with `#`. A spreadsheet's #DIV/0! or #N/A is not a comment."""
    return bool(re.match(r"\s*#(?![A-Z/0]+[!?]|N/A)", line))


def split_cells(line: str, delimiter: str) -> list[str]:
    """Split one line of CSV into its cells, without their quotes and surrounding spaces."""
    line = line.strip(" ")[:_LONGEST_LINE]
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def find_delimiter(text: str) -> str:
    """Return the first of semicolon, tab and comma that most lines contain, or else a space."""
    lines = []
    for line in text.splitlines()[:_SAMPLED_LINES]:
        line = re.sub(r'"[^"]*"', '""', line[:_LONGEST_LINE])  # quoted text does not count
        lines.append(re.sub(r",\s+", ",", line))  # nor does a tab that only aligns columns
    for delimiter in ";\t,":
        if 2 * sum(delimiter in line for line in lines) > len(lines):
            return delimiter
    return " "


def read_rows(file: Path, expected: str) -> tuple[list[str], list[tuple[int, list[float]]]]:
    """Read a file of plain numbers, whose rows may differ in length. NaN counts as a number.

    A matrix may also be written as programs print it: `[[1, 0], [0, 1]]` and `1,0,0;0,1,0;0,0,1`
    are each one row.

    Args:
        file: the file to read.
        expected: what the file must hold, in words, for the message about a wrong one.

    Returns:
        The lower-case words of the last line above the numbers, and each row with its line number.
    """
    header: list[str] = []
    body: dict[int, str] = {}
    for number, line in read_lines(file):
        words = _WORD.findall(line)
        if not words:
            continue
        is_text = is_comment(line) or all(_number(word) is None for word in words)
        if is_text and not body:
            header = [word.lower() for word in words]
        elif not is_comment(line):
            body[number] = line

    delimiter = find_delimiter("\n".join(body.values()))
    cells = {number: split_cells(line, delimiter) for number, line in body.items()}
    rows = []
    for number, row in _with_decimal_points(cells, delimiter, file).items():
        values = []
        for word in _WORD.findall(" ".join(row)):
            value = _number(word)
            if value is None:
                raise InputError(
                    f"{file}, line {number}: {word[:40]!r} is not a plain number. "
                    f"The file must hold {expected}."
                )
            values.append(value)
        rows.append((number, values))
    return header, rows


def read_table(
    file: Path, columns: Mapping[str, Column], optional: Collection[str] = ()
) -> tuple[Float[np.ndarray, "n c"], set[str]]:
    """Read named columns of numbers from a table with a header. Other columns are ignored.

    Args:
        file: the file to read. Titles may stand above its header.
        columns: the wanted columns, each with its accepted names and units.
        optional: the columns in which a value may be missing. It then reads as NaN.

    Returns:
        The columns in the order of `columns` and in our units, and the names of those whose header
        states a unit.
    """
    lines = read_lines(file)
    header = _find_header(lines, columns, file)
    cells: _Cells = {}
    for number, line in lines[header.position + 1 :]:
        row = split_cells(line, header.delimiter)
        if is_comment(line) or row == header.cells:  # files that were joined repeat their header
            continue
        if any(row[len(header.cells) :]):
            raise InputError(f"{file}, line {number}: more cells than the header has.")
        row += [""] * (len(header.cells) - len(row))
        cells[number] = [row[place] for place in header.places]

    cells = _with_decimal_points(cells, header.delimiter, file)
    table = np.full((len(cells), len(columns)), np.nan)
    for values, (number, row) in zip(table, cells.items(), strict=True):
        for place, (name, cell) in enumerate(zip(columns, row, strict=True)):
            if name in optional and cell.lower() in _MISSING:
                continue
            value = _number(cell)
            if value is None or not np.isfinite(value):
                raise InputError(
                    f"{file}, line {number}: {name} must be a plain number, not {cell[:40]!r}."
                )
            values[place] = value * header.factors.get(name, 1)
    return table, set(header.factors)


class _Header(NamedTuple):
    """A table's header, and where it puts the wanted columns."""

    position: int  # among the lines that are not blank
    delimiter: str
    cells: list[str]
    places: list[int]
    factors: dict[str, float]  # of the columns that state a unit


def _find_header(lines: Sequence[Line], columns: Mapping[str, Column], file: Path) -> _Header:
    """Find the first line that names each wanted column exactly once, and has rows under it."""
    texts = [line for _, line in lines]
    for index, line in enumerate(texts[:-1][:_SAMPLED_LINES]):
        below = [text for text in texts[index + 1 : index + _SAMPLED_LINES] if not is_comment(text)]
        delimiter = find_delimiter("\n".join([line, *below]))
        cells = split_cells(line.lstrip(" #"), delimiter)
        matches = {name: _find_column(cells, *column) for name, column in columns.items()}
        if any(len(candidates) != 1 for candidates in matches.values()):
            continue
        header = _Header(index, delimiter, cells, [], {})
        for name, [(place, factor)] in matches.items():
            header.places.append(place)
            if factor:
                header.factors[name] = factor
        return header

    units = [f"{name} in {', '.join(factors)}" for name, (_, factors) in columns.items() if factors]
    first = texts[0][:40] if texts else ""
    raise InputError(
        f"{file} must be UTF-8 CSV with the header {','.join(columns)}, each once, and rows under "
        f"it with the same delimiter. It may state units ({'; '.join(units)}). It begins {first!r}."
    )


def _find_column(
    header: list[str], names: Collection[str], units: Mapping[str, float]
) -> list[tuple[int, float | None]]:
    """Return the place of each cell such as `speed` or `Speed (km/h)`, and its unit's factor."""
    spellings: dict[str, float | None] = {}
    for name in names:
        spellings[name] = None
        for unit, factor in units.items():
            spellings[name + _letters(unit)] = factor
    cells = enumerate(map(_letters, header))
    return [(place, spellings[cell]) for place, cell in cells if cell in spellings]


def _with_decimal_points(cells: _Cells, delimiter: str, file: Path) -> _Cells:
    """Replace a file's decimal commas by points, if it has any. Raise if it mixes the two."""
    every_cell = (cell for row in cells.values() for cell in row)
    if delimiter != ";" or not any(_DECIMAL_COMMA.fullmatch(cell) for cell in every_cell):
        return cells
    for number, row in cells.items():
        for cell in row:
            if re.search("[.,]", cell) and not _DECIMAL_COMMA.fullmatch(cell):
                raise InputError(
                    f"{file}, line {number}: {cell[:40]!r} is ambiguous in a file with decimal "
                    "commas. Write every number with a decimal point, and no thousands separator."
                )
    return {number: [cell.replace(",", ".") for cell in row] for number, row in cells.items()}


def _letters(text: str) -> str:
    """Return only the letters and digits, in lower case."""
    return re.sub(r"[\W_]", "", text.lower())


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None
