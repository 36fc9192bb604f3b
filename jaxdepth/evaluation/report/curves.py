"""Draw training curves, with a colour for each run."""

import io
import re
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxdepth.evaluation.custom_metrics import METRICS

Log = Sequence[Mapping[str, float]]  # the lines of a run's metrics.jsonl
_FIRST = ("val_abs_rel", "val_delta1", "loss")
_MAX_POINTS = 100  # longer curves are averaged down to this many
_MAX_MARKED_POINTS = 30


def run_colour(index: int) -> str:
    """Return one of twenty colours. The ten darker ones come first."""
    pair = index % 10
    lighter = index // 10 % 2
    return matplotlib.colors.to_hex(matplotlib.colormaps["tab20"](2 * pair + lighter))


def draw_curves(logs: Sequence[Log]) -> dict[str, bytes]:
    """Return an SVG picture of each main validation score, and of each value of the step."""
    logged = dict.fromkeys(name for log in logs for line in log for name in line)
    custom = [f"val_{name}" for name in METRICS]
    by_source = [name for name in logged if re.fullmatch(r"val_source\d+_abs_rel", name)]
    of_the_step = [name for name in logged if name != "step" and not name.startswith("val_")]
    names = dict.fromkeys((*_FIRST, *custom, *by_source, *of_the_step))
    return {name: _draw(name, logs) for name in names if name in logged}


def _draw(name: str, logs: Sequence[Log]) -> bytes:
    """Draw one logged value against the step, for every run that has it."""
    figure = Figure((3.7, 2.4), layout="constrained")
    axes = figure.subplots()
    for index, log in enumerate(logs):
        points = [(line["step"], line[name]) for line in log if line.get(name) is not None]
        if not points:
            continue
        parts = np.array_split(points, min(len(points), _MAX_POINTS))
        steps, values = np.transpose([part.mean(axis=0) for part in parts])
        marker = "." if len(parts) < _MAX_MARKED_POINTS else ""
        axes.plot(steps, values, marker=marker, color=run_colour(index), linewidth=1.3)
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    file = io.BytesIO()
    figure.savefig(file, format="svg")
    return file.getvalue()
