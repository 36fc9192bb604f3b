"""The text files that come with a video: its camera, speeds, poses and known depths."""

import csv
import re
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxdepth.errors import InputError

_SPEEDS = {"speed": 1.0, "speed_kmh": 1 / 3.6, "speed_mph": 0.44704}  # to metres a second


def read_camera(file: Path) -> Float[np.ndarray, "3 3"]:
    """Nine numbers by rows, or the four `fx fy cx cy`."""
    values = [value for _, row in _rows(file) for value in row]
    if len(values) == 4:
        values = [values[0], 0, values[2], 0, values[1], values[3], 0, 0, 1]
    if len(values) != 9 or [values[3], *values[6:]] != [0, 0, 0, 1] or min(values[:5:4]) <= 0:
        raise InputError(
            f"{file} must hold the matrix fx 0 cx / 0 fy cy / 0 0 1, or fx fy cx cy, in pixels."
        )
    return np.reshape(values, (3, 3))


def read_positions(file: Path) -> Float[np.ndarray, "frames 3"]:
    """From a camera-to-world matrix on each line: 3 x 4 or 4 x 4, by rows, in metres."""
    positions = []
    for number, row in _rows(file):
        if len(row) not in (12, 16) or row[12:] not in ([], [0, 0, 0, 1]):
            raise InputError(
                f"{file}, line {number}: expected a camera-to-world matrix of 12 or 16 numbers, "
                "row after row."
            )
        positions.append(row[3:12:4])
    return np.reshape(positions, (-1, 3))


def read_speeds(file: Path) -> Float[np.ndarray, "n 2"]:
    """Seconds from the video's start, and metres a second."""
    table = _table(file, "time,speed", ("time",), tuple(_SPEEDS))
    (time, speed), unit = table[0].T, _SPEEDS[table[1][1]]
    if np.any(np.diff(time) < 0):
        raise InputError(f"The times in {file} must rise from line to line.")
    return np.column_stack([time, np.abs(speed) * unit])


def read_known(file: Path) -> Float[np.ndarray, "n 4"]:
    """Frame, column, row, and depth in metres."""
    known, _ = _table(file, "frame,x,y,depth", ("frame",), ("x",), ("y",), ("depth",))
    if np.any(known < 0) or np.any(known[:, 0] % 1) or not np.all(known[:, 3] > 0):
        raise InputError(f"{file} needs whole frame numbers from 0, pixels, and depths above 0.")
    if (median := np.median(known[:, 3])) > 400:
        raise InputError(f"The median depth in {file} is {median:g}. Give metres, not millimetres.")
    return known


def _lines(file: Path) -> list[tuple[int, str]]:
    lines = enumerate(file.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1)
    # A spreadsheet's #DIV/0! is no comment.
    return [(n, line) for n, line in lines if not re.fullmatch(r"[\s,;]*|\s*#(\s.*)?", line)]


def _numbers(cells: list[str], file: Path, line: int) -> list[float]:
    def number(cell: str) -> float:
        try:
            return float(np.asarray_chkfinite(cell, float))
        except ValueError:
            raise InputError(
                f"{file}, line {line}: expected a plain number in UTF-8, not {cell[:40]!r}."
            ) from None

    return list(map(number, cells))


def _rows(file: Path) -> list[tuple[int, list[float]]]:
    return [(n, _numbers(re.findall(r'[^\s,;\[\]"]+', line), file, n)) for n, line in _lines(file)]


def _table(
    file: Path, example: str, *columns: tuple[str, ...]
) -> tuple[Float[np.ndarray, "n c"], list[str]]:
    """For each of `columns`, the CSV column with one of those names. Returns the names too."""
    lines = _lines(file)
    delimiter = max(",;\t", key=lines[0][1].count) if lines else ","
    header, *rows = [
        next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
        for _, line in lines
    ] or [[]]
    header = [cell.strip().lower() for cell in header]
    found = [[name for name in header if name in names] for names in columns]
    if not rows or any(len(names) != 1 for names in found):
        raise InputError(
            f"{file} must be UTF-8 CSV whose first line is the header {example}, with rows under "
            f"it. It begins {lines[0][1][:40] if lines else ''!r}."
        )
    places, table = [header.index(name) for (name,) in found], []
    commas = delimiter == ";" and any(
        "," in "".join(row[p : p + 1]) for row in rows for p in places
    )
    for (number, _), row in zip(lines[1:], rows, strict=True):
        if any(cell.strip() for cell in row[len(header) :]):
            raise InputError(f"{file}, line {number}: more cells than the header has.")
        cells = [row[place].strip() if place < len(row) else "" for place in places]
        if commas and "." in "".join(cells):
            raise InputError(f"{file}, line {number}: a point, in a file with decimal commas.")
        cells = [cell.replace(",", ".") for cell in cells] if commas else cells
        table.append(_numbers(cells, file, number))
    return np.array(table), [name for (name,) in found]
