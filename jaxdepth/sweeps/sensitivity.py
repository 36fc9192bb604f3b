"""Plot RMSE and delta1 against a setting, as in the robust-regression paper."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# A setting's value in one run, and that run's scores. They are empty if it diverged.
Point = tuple[float, Mapping[str, float]]
# For each setting, named groups of runs.
Panels = Mapping[str, Mapping[str, Sequence[Point]]]

_AXIS_LABELS = {"rmse": "RMSE (m), lower is better", "delta1": "delta1, higher is better"}


def plot_sensitivity(panels: Panels) -> bytes:
    """Return a PNG picture with a column for each setting, and a colour for each group of runs."""
    figure = Figure((1 + 4 * len(panels), 6), layout="constrained")
    grid = figure.subplots(2, len(panels), squeeze=False, sharex="col", sharey="row")
    for column, (setting, groups) in zip(grid.T, panels.items(), strict=True):
        for axes, score in zip(column, _AXIS_LABELS, strict=True):
            for index, (name, points) in enumerate(groups.items()):
                _draw_group(axes, points, score, name, colour=f"C{index}")
            axes.grid(alpha=0.3)
        top, bottom = column
        top.legend()
        bottom.set(xlabel=setting, xscale="log" if setting == "learning_rate" else "linear")
    for axes, label in zip(grid[:, 0], _AXIS_LABELS.values(), strict=True):
        axes.set_ylabel(label)
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=120)
    return file.getvalue()


def _draw_group(axes: Axes, points: Sequence[Point], score: str, name: str, colour: str) -> None:
    """Draw one score. Runs with the same value become their mean and standard deviation."""
    results_by_value: dict[float, list[float]] = {}
    diverged = []
    for value, scores in sorted(points, key=lambda point: point[0]):
        if scores:
            results_by_value.setdefault(value, []).append(scores[score])
        else:
            diverged.append(value)

    values = list(results_by_value)
    groups = list(results_by_value.values())
    means = [np.mean(group) for group in groups]
    if any(len(group) > 1 for group in groups):
        deviations = [float(np.std(group, ddof=1)) if len(group) > 1 else 0.0 for group in groups]
        axes.errorbar(values, means, deviations, fmt="o-", capsize=3, color=colour, label=name)
    else:
        axes.plot(values, means, "o", color=colour, label=name)
    if diverged:
        near_the_top = [0.97] * len(diverged)
        transform = axes.get_xaxis_transform()
        axes.plot(diverged, near_the_top, "x", color="red", label="diverged", transform=transform)
