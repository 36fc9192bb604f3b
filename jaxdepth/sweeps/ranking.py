"""A search's table and its plots."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxdepth.evaluation.report.sensitivity import plot_sensitivity
from jaxdepth.runtime.writing import whole_file
from jaxdepth.sweeps.study import Trial

_SCORES = ("rmse", "abs_rel", "delta1")


def ranking_rows(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """One row for each of the ranked trials."""
    return [
        {"rank": rank if trial.scores else "", "trial": trial.number, "status": trial.status}
        | trial.settings
        | {name: trial.scores.get(name, "") for name in _SCORES}
        for rank, trial in enumerate(trials, start=1)
    ]


def write_ranking(trials: Sequence[Trial], folder: Path) -> None:
    """Writes `trials.csv`, and `sensitivity.png` once a trial has finished."""
    rows = ranking_rows(trials)
    with whole_file(folder / "trials.csv") as draft, draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    if trials[0].scores:
        ended = [trial for trial in trials if trial.status != "running"]
        panels = {
            key: {"trials": [(trial.settings[key], trial.scores) for trial in ended]}
            for key in trials[0].settings
        }
        plot_sensitivity(panels, folder / "sensitivity.png")
