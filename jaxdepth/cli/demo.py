"""`jaxdepth demo`."""

import dataclasses
import json
from argparse import Namespace
from pathlib import Path

import numpy as np

import jaxdepth
from jaxdepth.cli.output import print_scores
from jaxdepth.data.specs import open_dataset
from jaxdepth.evaluation.evaluator import evaluate, score_fixed
from jaxdepth.evaluation.report.comparison import compare_with_labels
from jaxdepth.formats.marked import is_marked, save_png
from jaxdepth.runtime.writing import protect, write_json

# Small frames and a short schedule. Random weights need no download, and learn everything here.
_SETTINGS = (
    *("steps=1000", "batch_size=4", "height=96", "width=288", "dtype=auto", "eval_every=200"),
    *("learning_rate=3e-4", "optimizer.schedule=cosine", "optimizer.warmup=0.05"),
    *("encoder.weights=random", "decoder.initial_depth=2", "view_synthesis.levels=3"),
    *("pose.method=alignment", "pose.downscale=2"),
)


def run(arguments: Namespace) -> None:
    workdir = arguments.workdir
    if not arguments.overwrite:
        protect([workdir / "demo.json", workdir / "demo.png"], _is_ours)
    config = jaxdepth.recipe("monodepth2", [*_SETTINGS, *arguments.overrides])
    print(
        "Learning depth from rendered drives. Training sees images only, never depth.", flush=True
    )
    jaxdepth.train(config, "synthetic", workdir)

    dataset, model = open_dataset("synthetic"), jaxdepth.load(workdir)
    frames, scoring = dataset.labelled("test"), dataclasses.replace(dataset.scoring, align="median")
    result = evaluate(model.inverse_depths, frames, scoring)
    (constant,) = score_fixed([np.ones((1, 1), np.float32)], frames, scoring)
    print(f"\nScores on {result.count} streets that training never saw:")
    print_scores(
        {"model": result.scores, "blind control": result.blind, "constant guess": constant}
    )
    write_json(
        workdir / "demo.json", {**result.scores, "blind": result.blind, "constant": constant}
    )
    save_png(workdir / "demo.png", np.asarray(compare_with_labels(model, frames.at_most(4))))
    print(f"Picture: {workdir / 'demo.png'}")


def _is_ours(file: Path) -> bool:
    """The first release's picture has no mark, and was written just after the scores."""
    scores = file.with_suffix(".json")
    if is_marked(file):
        return True
    together = abs(file.stat().st_mtime - scores.stat().st_mtime) < 60
    return together and {"abs_rel", "blind", "constant"} <= json.loads(scores.read_bytes()).keys()
