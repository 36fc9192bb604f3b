"""`jaxdepth evaluate`."""

import dataclasses
import math
from argparse import Namespace

import jaxdepth
from jaxdepth.cli.output import print_scores, write_json
from jaxdepth.data.sources import open_dataset
from jaxdepth.errors import InputError
from jaxdepth.evaluation.disparities import read_disparities
from jaxdepth.evaluation.evaluator import evaluate


def run(arguments: Namespace) -> None:
    if (arguments.model is None) == (arguments.disparities is None):
        raise InputError("Give one thing to score: a MODEL, or --disparities FILE.npy.")
    dataset = open_dataset(arguments.data)
    scoring = dataset.scoring
    if arguments.max_depth is not None:
        if not scoring.min_depth < arguments.max_depth < math.inf:
            raise InputError(f"--max-depth must be a distance above {scoring.min_depth} m.")
        scoring = dataclasses.replace(scoring, max_depth=arguments.max_depth, indoor_max_depth=None)
    frames = dataset.labelled(arguments.split)

    if arguments.disparities:
        source, maps = arguments.disparities, read_disparities(arguments.disparities, len(frames))
        scoring = dataclasses.replace(scoring, align=arguments.align or scoring.align)
        result = evaluate(
            lambda images: (m for m, _ in zip(maps, images, strict=True)), frames, scoring
        )
    else:
        from jaxdepth.training.checkpoints import find_checkpoint  # Orbax is slow to import

        source = find_checkpoint(arguments.model)
        predictor = jaxdepth.load(source)
        default = scoring.align if predictor.metric else "median"
        scoring = dataclasses.replace(scoring, align=arguments.align or default)
        result = evaluate(predictor.inverse_depths, frames, scoring)

    print(f"{source} on {result.count} frames of {arguments.data} ({arguments.split})")
    indoors = f", and {scoring.indoor_max_depth:g} m indoors" if scoring.indoor_max_depth else ""
    print(f"Alignment: {scoring.align}. Depth cap: {scoring.max_depth:g} m{indoors}.")
    if not dataset.has_labels(arguments.split) and dataset.has_labels("all"):
        print("This data has no split, so a model that trained on it has seen these frames.")
    if result.skipped:
        print(f"Left out, with no label in range: {', '.join(result.skipped)}")
    print_scores({"model": result.scores, "blind control": result.blind})
    protocol = {"data": arguments.data, "split": arguments.split, **dataclasses.asdict(scoring)}
    context = {"model": str(source), "protocol": protocol, "skipped": result.skipped}
    write_json(
        arguments.json, {**result.scores, "count": result.count, "blind": result.blind, **context}
    )
