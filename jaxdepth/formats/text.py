"""Text files of numbers: plain rows, and tables under a header."""

import csv
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxdepth.runtime.errors import InputError, explain

Line = tuple[int, str]  # with its number, from 1
# A column's spellings, and for each unit that its header may state, the factor to ours.
Column = tuple[Collection[str], Mapping[str, float]]
_MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")


def read_lines(file: Path) -> list[Line]:
    """The lines that hold anything but separators."""
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot read {file}: {explain(error)}") from error
    if "\0" in text:
        raise InputError(f"{file} is not text in UTF-8. If it is UTF-16, save it as UTF-8.")
    lines = enumerate(text.splitlines(), 1)
    return [(n, line) for n, line in lines if not re.fullmatch(r'[\s,;"]*', line)]


def is_comment(line: str) -> bool:
    """A spreadsheet's #DIV/0! is none."""
    return bool(re.match(r"\s*#(?![A-Z/0]+[!?]|N/A)", line))


def split_cells(line: str, delimiter: str) -> list[str]:
    row = next(csv.reader([line.strip(" ")[:10_000]], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in row]


def find_delimiter(text: str) -> str:
    return max(",;\t", key=text.count) if re.search("[,;\t]", text) else " "


def read_rows(file: Path, expected: str) -> tuple[list[str], list[tuple[int, list[float]]]]:
    """The words of the last line above the numbers, and each numbered row. NaN is a number."""
    header: list[str] = []
    rows: list[tuple[int, list[float]]] = []
    for number, line in read_lines(file):
        decimal_commas = ";" in line and "." not in line and "[" not in line and "," in line
        line = line.replace(",", ".") if decimal_commas else line
        cells = re.findall(r'[^\s,;\[\]"#]+', line)
        values = list(map(_number, cells))
        if not rows and cells and (is_comment(line) or values.count(None) == len(values)):
            header = [cell.lower() for cell in cells]
        elif None in values and not is_comment(line):
            raise InputError(
                f"{file}, line {number}: {cells[values.index(None)][:40]!r} is not a plain number. "
                f"The file must hold {expected}."
            )
        elif cells and not is_comment(line):
            rows.append((number, [value for value in values if value is not None]))
    return header, rows


def read_table(
    file: Path, columns: Mapping[str, Column], optional: Collection[str] = ()
) -> tuple[Float[np.ndarray, "n c"], set[str]]:
    """The `columns` in our units, and those whose unit is stated. An `optional` gap is NaN."""
    lines = read_lines(file)
    for start, (_, line) in enumerate(lines[:50], 1):
        header = split_cells(line.lstrip(" #"), delimiter := find_delimiter(line))
        found = [_find_column(header, *column) for column in columns.values()]
        if all(len(matches) == 1 for matches in found) and lines[start:]:
            break
    else:
        units = "; ".join(f"{name} in {', '.join(c[1])}" for name, c in columns.items() if c[1])
        first = lines[0][1][:40] if lines else ""
        raise InputError(
            f"{file} must be UTF-8 CSV with the header {','.join(columns)}, each once, and rows "
            f"under it. It may state units ({units}). It begins {first!r}."
        )
    places = {name: matches[0] for name, matches in zip(columns, found, strict=True)}
    rows = {}
    for number, line in lines[start:]:
        if not is_comment(line) and (row := split_cells(line, delimiter)) != header:
            if any(row[len(header) :]):
                raise InputError(f"{file}, line {number}: more cells than the header has.")
            rows[number] = ["".join(row[place : place + 1]) for place, _ in places.values()]
    commas = delimiter == ";" and any("," in "".join(cells) for cells in rows.values())
    table = np.full((len(rows), len(columns)), np.nan)
    for values, (number, cells) in zip(table, rows.items(), strict=True):
        if commas and "." in "".join(cells):
            raise InputError(f"{file}, line {number}: a point, in a file with decimal commas.")
        for place, (name, cell) in enumerate(zip(columns, cells, strict=True)):
            if name in optional and cell.lower() in _MISSING:
                continue
            value = _number(cell.replace(",", ".") if commas else cell)
            if value is None or not np.isfinite(value):
                raise InputError(
                    f"{file}, line {number}: {name} must be a plain number, not {cell[:40]!r}."
                )
            values[place] = value * (places[name][1] or 1)
    return table, {name for name, (_, factor) in places.items() if factor}


def _find_column(
    header: list[str], names: Collection[str], units: Mapping[str, float]
) -> list[tuple[int, float | None]]:
    """The place of each `speed`, `speed_kmh` or `Speed (km/h)`, and the factor that it states."""
    factors = {_letters(unit): factor for unit, factor in units.items()} | {"": None}
    spellings = {name + unit: factor for name in names for unit, factor in factors.items()}
    cells = enumerate(map(_letters, header))
    return [(place, spellings[cell]) for place, cell in cells if cell in spellings]


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


def _number(cell: str) -> float | None:
    try:
        return float(cell)
    except ValueError:
        return None
