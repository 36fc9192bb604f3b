"""The table of `jaxdepth compare` as text, for Markdown and for the report."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

FILE = "compare.json"
HEADINGS = (
    "",
    "condition",
    "seeds",
    "AbsRel",
    "blind control",
    "RMSE",
    "delta1",
    "AbsRel less the first's",
)
NOTE = (
    "Each score is the mean and the deviation over seeds. The last column has a paired 95% "
    "interval, resampled over seeds and scenes, and a star where that excludes 0."
)


def tables(rows: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, list[list[str]]]]:
    """A title and cells, for each test set."""
    for (data, split), group in itertools.groupby(rows, lambda row: (row["data"], row["split"])):
        own = list(group)
        aligned = {row["name"]: row["align"] for row in own if "align" in row}
        ways = set(aligned.values())
        words = (
            ", ".join(ways)
            if len(ways) < 2
            else "; ".join(f"{v} for {k}" for k, v in aligned.items())
        )
        yield f"{data} ({split}). Alignment: {words}.", list(map(_cells, own))


def _cells(row: Mapping[str, Any]) -> list[str]:
    def score(name: str) -> str:
        deviation = row[f"{name}_deviation"]
        return f"{row[name]:.3f}" + ("" if deviation is None else f" ± {deviation:.3f}")

    seeds = (
        f"{row['seeds']}, and {row['diverged']} diverged" if row["diverged"] else str(row["seeds"])
    )
    cells = [row["name"], row["condition"], seeds]
    if row["seeds"]:
        cells += [score("abs_rel"), f"{row['blind_abs_rel']:.3f}", score("rmse"), score("delta1")]
    if "difference" in row:
        star = "" if row["low"] <= 0 <= row["high"] else " *"
        cells.append("{difference:+.3f} ({low:+.3f} to {high:+.3f})".format(**row) + star)
    return cells + [""] * (len(HEADINGS) - len(cells))


def as_markdown(rows: Sequence[Mapping[str, Any]]) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[\\|<>`\[\]]", r"\\\g<0>", " ".join(text.split()))

    lines = []
    for title, cells in tables(rows):
        lines += [plain(title), "", f"| {' | '.join(HEADINGS)} |", "|---" * len(HEADINGS) + "|"]
        lines += [*(f"| {' | '.join(map(plain, each))} |" for each in cells), ""]
    return "\n".join([*lines, NOTE, ""])
