"""Scoring a run while it trains."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from jaxdepth.data.samples import Labelled, Samples, Scoring
from jaxdepth.errors import Diverged
from jaxdepth.evaluation.evaluator import evaluate
from jaxdepth.evaluation.predictor import Predictor
from jaxdepth.training.health import ADVICE


def validate(
    predictor: Predictor, frames: Samples[Labelled], scoring: Scoring, step: int
) -> dict[str, float]:
    """The scores, under their names in the log."""

    def predict(images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for inverse_depth in predictor.inverse_depths(images):
            if not np.isfinite(inverse_depth).all():
                raise Diverged(f"Training diverged at step {step}: depth not finite. {ADVICE}")
            yield inverse_depth

    align = scoring.align if predictor.metric else "median"
    result = evaluate(predict, frames, dataclasses.replace(scoring, align=align))
    scores = result.scores | {"blind_abs_rel": result.blind["abs_rel"]}
    return {f"val_{name}": value for name, value in scores.items()}
