"""A comparison's results as one table."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxdepth.sweeps.intervals import paired_interval, scenes_of

SCORES = ("abs_rel", "sq_rel", "rmse", "rmse_log", "log10", "delta1", "delta2", "delta3")
Results = Sequence[Mapping[str, Any]]  # of one entry on one test set: one for each finished seed
Row = dict[str, Any]


def rows_of(results: Mapping[str, Results], seeds: Mapping[str, int]) -> list[Row]:
    """One test set's: a row for each condition of each entry. `seeds` were begun."""
    cells = {label: list(map(_conditions, each)) for label, each in results.items()}
    first, rows = next(iter(cells.values())), []
    for condition in next((each[0] for each in cells.values() if each), {"clean": {}}):
        for label, found in cells.items():
            row: Row = {"name": label, "condition": condition, "seeds": len(found)}
            rows.append(row | {"diverged": seeds[label] - len(found)})
            if not found:
                continue
            own = [each[condition] for each in found]
            rows[-1]["align"] = results[label][0]["protocol"]["align"]
            for score in SCORES:
                values = [each[score] for each in own]
                rows[-1][score] = float(np.mean(values))
                rows[-1][f"{score}_deviation"] = (
                    float(np.std(values, ddof=1)) if len(own) > 1 else None
                )
            rows[-1]["blind_abs_rel"] = float(np.mean([each["blind"]["abs_rel"] for each in own]))
            if first and found is not first:
                ours, theirs = (
                    np.array([x[condition]["by_frame"] for x in each]) for each in (found, first)
                )
                low, high = paired_interval(ours, theirs, scenes_of(results[label][0]["frames"]))
                rows[-1] |= {
                    "difference": float(ours.mean() - theirs.mean()),
                    "low": low,
                    "high": high,
                }
    return rows


def _conditions(result: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Clean, each corruption, and their mean."""
    by_name = result.get("corruptions", {}).items()
    found = {
        f"{name} {severity}": cell for name, cells in by_name for severity, cell in cells.items()
    }
    if len(found) > 1:
        mean = {
            k: np.mean([cell[k] for cell in found.values()], axis=0) for k in (*SCORES, "by_frame")
        }
        mean["blind"] = {"abs_rel": np.mean([cell["blind"]["abs_rel"] for cell in found.values()])}
        found = {"corrupted": mean} | found
    return {"clean": result} | found


def as_csv(rows: Sequence[Row]) -> str:
    """A spreadsheet would run a cell that begins like a formula, so such a one gets a quote."""
    writer = csv.DictWriter(
        text := io.StringIO(), [*dict.fromkeys(key for row in rows for key in row)]
    )
    writer.writeheader()
    for row in rows:
        risky = {
            k for k, v in row.items() if isinstance(v, str) and v.startswith(tuple("=+-@\t\r"))
        }
        writer.writerow({key: f"'{value}" if key in risky else value for key, value in row.items()})
    return text.getvalue()
