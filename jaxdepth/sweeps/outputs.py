"""Write the tables and plots that a search or a comparison leaves in its work folder."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxdepth.runtime.writing import whole_file
from jaxdepth.sweeps.sensitivity import Panels, plot_sensitivity

PLOT = "sensitivity.png"
# A spreadsheet runs a cell that begins with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_text(file: Path, text: str) -> None:
    """Write text as UTF-8, whole or not at all."""
    with whole_file(file) as draft:
        draft.write_bytes(text.encode(errors="replace"))


def write_plot(folder: Path, panels: Panels) -> None:
    """Write the plot of the scores against each setting that varies, if any does."""
    if panels:
        picture = plot_sensitivity(panels)
        with whole_file(folder / PLOT) as draft:
            draft.write_bytes(picture)


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return rows as CSV, with a column for every key. Text that looks like a formula is quoted."""
    text = io.StringIO()
    columns = list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    for row in rows:
        writer.writerow({key: _harmless(value) for key, value in row.items()})
    return text.getvalue()


def _harmless(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
