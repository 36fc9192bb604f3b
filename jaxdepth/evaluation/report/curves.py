"""Training curves, with a colour for each run."""

import io
import re
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Log = Sequence[Mapping[str, float]]
_FIRST = ("val_abs_rel", "val_delta1", "loss")
_POINTS = 100  # longer curves are averaged down to this many


def run_colour(index: int) -> str:
    """Twenty colours, of which the ten darker come first."""
    return matplotlib.colors.to_hex(matplotlib.colormaps["tab20"](2 * index % 20 + index // 10 % 2))


def draw_curves(logs: Sequence[Log]) -> dict[str, bytes]:
    """An SVG picture for the main validation scores, and for each value of the train step."""
    logged = dict.fromkeys(name for log in logs for line in log for name in line)
    others = [name for name in logged if name != "step" and not name.startswith("val_")]
    sources = [name for name in logged if re.fullmatch(r"val_source\d+_abs_rel", name)]
    return {
        name: _draw(name, logs)
        for name in dict.fromkeys((*_FIRST, *sources, *others))
        if name in logged
    }


def _draw(name: str, logs: Sequence[Log]) -> bytes:
    figure = Figure((3.7, 2.4), layout="constrained")
    axes = figure.subplots()
    for index, log in enumerate(logs):
        if points := [(line["step"], line[name]) for line in log if line.get(name) is not None]:
            parts = np.array_split(points, min(len(points), _POINTS))
            steps, values = np.transpose([part.mean(axis=0) for part in parts])
            axes.plot(
                steps,
                values,
                marker="." if len(parts) < 30 else "",
                color=run_colour(index),
                lw=1.3,
            )
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file := io.BytesIO(), format="svg")
    return file.getvalue()
