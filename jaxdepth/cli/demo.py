"""`jaxdepth demo`."""

import dataclasses
from argparse import Namespace

import numpy as np

import jaxdepth
from jaxdepth.cli.output import print_scores, write_json
from jaxdepth.data.sources import open_dataset
from jaxdepth.evaluation.evaluator import evaluate, score_fixed
from jaxdepth.report.comparison import compare_with_labels

# Small frames and a short schedule. Random weights need no download, and learn everything here.
_SETTINGS = (
    *("steps=1000", "batch_size=4", "height=96", "width=288", "dtype=auto", "eval_every=200"),
    *("learning_rate=3e-4", "optimizer.schedule=cosine", "optimizer.warmup=0.05"),
    *("encoder.weights=random", "decoder.initial_depth=2", "view_synthesis.levels=3"),
    *("pose.method=alignment", "pose.downscale=2"),
)


def run(arguments: Namespace) -> None:
    workdir = arguments.workdir
    config = jaxdepth.recipe("monodepth2", [*_SETTINGS, *arguments.overrides])
    print(
        "Learning depth from rendered drives. Training sees images only, never depth.", flush=True
    )
    jaxdepth.train(config, "synthetic", workdir)

    dataset, predictor = open_dataset("synthetic"), jaxdepth.load(workdir)
    frames, scoring = dataset.labelled("test"), dataclasses.replace(dataset.scoring, align="median")
    result = evaluate(predictor.inverse_depths, frames, scoring)
    (constant,) = score_fixed([np.ones((1, 1), np.float32)], frames, scoring)
    print(f"\nScores on {result.count} streets that training never saw:")
    print_scores(
        {"model": result.scores, "blind control": result.blind, "constant guess": constant}
    )
    write_json(
        workdir / "demo.json", {**result.scores, "blind": result.blind, "constant": constant}
    )
    compare_with_labels(predictor, frames.at_most(4)).save(workdir / "demo.png")
    print(f"Picture: {workdir / 'demo.png'}")
