"""Scoring a run while it trains."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from jaxdepth.evaluation.evaluator import evaluate, mean_scores
from jaxdepth.inference.model import Model
from jaxdepth.runtime.errors import Diverged
from jaxdepth.training.health import ADVICE
from jaxdepth.training.plan import Plan


def validate(model: Model, plan: Plan, step: int, say: Callable[[str], None]) -> dict[str, float]:
    """The scores, under their names in the log: their mean, and in a mixture each source's."""

    def predict(images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for inverse_depth in model.inverse_depths(images):
            if not np.isfinite(inverse_depth).all():
                raise Diverged(f"Training diverged at step {step}: depth not finite. {ADVICE}")
            yield inverse_depth

    several, rows = len(plan.sources) > 1 or len(plan.validation) > 1, []
    logged: dict[str, float] = {}
    for number, spec, frames, scoring in plan.validation:
        result = evaluate(predict, frames, scoring.for_kind(model.kind))
        rows.append(scores := result.scores | {"blind_abs_rel": result.blind["abs_rel"]})
        say(
            f"step {step}: validation AbsRel {scores['abs_rel']:.4f} (blind control "
            f"{scores['blind_abs_rel']:.4f}), delta1 {scores['delta1']:.3f}"
            + (f", on {spec}" if several else "")
        )
        if several:
            logged |= {f"val_source{number}_{name}": value for name, value in scores.items()}
    return {f"val_{name}": value for name, value in mean_scores(rows).items()} | logged
