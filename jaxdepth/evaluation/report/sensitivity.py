"""RMSE and delta1 against a setting, as in the robust-regression paper's sensitivity study."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxdepth.runtime.writing import whole_file

# A setting's value in each run, and that run's scores: none if it diverged.
Runs = Sequence[tuple[float, Mapping[str, float]]]
_ROWS = {"rmse": "RMSE (m), lower is better", "delta1": "delta1, higher is better"}


def plot_sensitivity(panels: Mapping[str, Mapping[str, Runs]], file: Path) -> None:
    """A column for each setting, with a colour for each named group of runs."""
    figure = Figure((1 + 4 * len(panels), 6), layout="constrained")
    grid = figure.subplots(2, len(panels), squeeze=False, sharex="col", sharey="row")
    for column, (setting, groups) in zip(grid.T, panels.items(), strict=True):
        for axes, score in zip(column, _ROWS, strict=True):
            for index, (name, runs) in enumerate(groups.items()):
                _draw(axes, runs, score, name, f"C{index}")
            axes.grid(alpha=0.3)
        column[1].set(xlabel=setting, xscale="log" if setting == "learning_rate" else "linear")
        column[0].legend()
    for axes, label in zip(grid[:, 0], _ROWS.values(), strict=True):
        axes.set_ylabel(label)
    with whole_file(file) as draft:
        figure.savefig(picture := io.BytesIO(), format="png", dpi=120)
        draft.write_bytes(picture.getvalue())


def _draw(axes: Axes, runs: Runs, score: str, name: str, colour: str) -> None:
    """Runs that share a value become their mean and standard deviation, joined by a line."""
    values = sorted({value for value, scores in runs if scores})
    groups = [[scores[score] for v, scores in runs if scores and v == value] for value in values]
    means = [np.mean(group) for group in groups]
    if any(len(group) > 1 for group in groups):
        deviations = [np.std(group, ddof=min(len(group) - 1, 1)) for group in groups]
        axes.errorbar(values, means, deviations, fmt="o-", capsize=3, color=colour, label=name)
    else:
        axes.plot(values, means, "o", color=colour, label=name)
    if diverged := [value for value, scores in runs if not scores]:
        top, edge = [0.97] * len(diverged), axes.get_xaxis_transform()
        axes.plot(diverged, top, "x", color="red", label="diverged", transform=edge)
