"""Read the rows of `jaxdepth compare`, and format them for Markdown, a terminal or the report."""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxdepth.storage.formats import read_versioned

FILE = "compare.json"
VERSION = 1  # of that file
# The built-in scores of a row. Each has its `NAME_deviation`, and so does each metric of a user's.
SCORES = ("abs_rel", "sq_rel", "rmse", "rmse_log", "log10", "delta1", "delta2", "delta3")
_HEADINGS = ("", "condition", "seeds", "AbsRel", "blind control", "RMSE", "delta1")
_LAST_HEADING = "AbsRel minus the baseline's"
NOTE = (
    "Each score is the mean and the standard deviation over seeds. The first row is the baseline. "
    "The last column has a paired 95% interval, resampled over seeds and scenes, and a star where "
    "that excludes 0."
)

Row = Mapping[str, Any]  # as `compare.json` stores it


class TextTable(NamedTuple):
    """The results on one test set."""

    title: str
    headings: list[str]
    rows: list[list[str]]


def read_rows(folder: Path) -> list[Row]:
    """Read the rows that a comparison stored in its work folder."""
    return read_versioned(folder / FILE, VERSION)["rows"]


def text_tables(rows: Sequence[Row]) -> list[TextTable]:
    """Return a table for each test set."""
    tables = []
    for (data, split), grouped in itertools.groupby(rows, lambda row: (row["data"], row["split"])):
        group = list(grouped)
        title = f"{data} ({split}). Alignment: {_describe_alignment(group)}."
        custom = _custom_metrics(group)
        headings = [*_HEADINGS, *custom, _LAST_HEADING]
        tables.append(TextTable(title, headings, [_cells(row, custom) for row in group]))
    return tables


def as_markdown(rows: Sequence[Row]) -> str:
    """Return all the tables, and the note that explains them, as Markdown."""
    lines = []
    for table in text_tables(rows):
        lines += [_escape(table.title), ""]
        lines.append(f"| {' | '.join(table.headings)} |")
        lines.append("|---" * len(table.headings) + "|")
        lines += [f"| {' | '.join(map(_escape, cells))} |" for cells in table.rows]
        lines.append("")
    return "\n".join([*lines, NOTE, ""])


def _describe_alignment(rows: Sequence[Row]) -> str:
    """Name the alignment once if all entries have the same, and otherwise that of each."""
    alignments = {row["name"]: row["align"] for row in rows if "align" in row}
    distinct = set(alignments.values())
    if len(distinct) < 2:
        return ", ".join(distinct)
    return "; ".join(f"{alignment} for {name}" for name, alignment in alignments.items())


def _custom_metrics(rows: Sequence[Row]) -> list[str]:
    names = dict.fromkeys(name for row in rows for name in row if f"{name}_deviation" in row)
    return [name for name in names if name not in SCORES]


def _cells(row: Row, custom_metrics: Sequence[str]) -> list[str]:
    """Return a row's cells. If every seed diverged, those of the scores are empty."""
    seeds = str(row["seeds"])
    if row["diverged"]:
        seeds += f", and {row['diverged']} diverged"
    return [
        row["name"],
        row["condition"],
        seeds,
        _mean_and_deviation(row, "abs_rel"),
        f"{row['blind_abs_rel']:.3f}" if row["seeds"] else "",
        *(_mean_and_deviation(row, score) for score in ("rmse", "delta1", *custom_metrics)),
        _difference(row),
    ]


def _difference(row: Row) -> str:
    if "difference" not in row:
        return ""
    star = "" if row["low"] <= 0 <= row["high"] else " *"
    return "{difference:+.3f} ({low:+.3f} to {high:+.3f})".format(**row) + star


def _mean_and_deviation(row: Row, score: str) -> str:
    if score not in row:
        return ""
    deviation = row[f"{score}_deviation"]
    if deviation is None:  # there is one seed
        return f"{row[score]:.3f}"
    return f"{row[score]:.3f} ± {deviation:.3f}"


def _escape(text: str) -> str:
    """Put text on one line, and keep Markdown from reading it as markup."""
    return re.sub(r"[\\|<>`\[\]]", r"\\\g<0>", " ".join(text.split()))
