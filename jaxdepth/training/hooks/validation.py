"""Scoring a run while it trains, and drawing its pictures."""

import numpy as np

from jaxdepth.evaluation.evaluator import NotFinite, evaluate_model, mean_scores
from jaxdepth.inference.model import Model
from jaxdepth.runtime.errors import Diverged, InputError, describe
from jaxdepth.runtime.logs import get_logger
from jaxdepth.training.hooks.health import ADVICE
from jaxdepth.training.logs import Logs
from jaxdepth.training.loop import Hook, Step
from jaxdepth.training.plan import Plan
from jaxdepth.training.trainer import Trainer

log = get_logger(__name__)


class Validator(Hook):
    """Every `eval_every` steps and at the end, it logs the pictures and gives a step its scores."""

    def __init__(self, plan: Plan, trainer: Trainer, logs: Logs | None) -> None:
        self._plan = plan
        self._trainer = trainer
        self._logs = logs

    def after_update(self, step: Step) -> None:
        is_due = step.is_due(self._plan.settings.run.eval_every)
        if not step.is_last and not (is_due and step.stop is None and step.is_finite()):
            return
        if self._logs:
            for name, pictures in step.pictures.items():
                self._logs.picture(step.number, name, np.asarray(pictures.addressable_data(0))[0])
        if not self._plan.validation:
            return
        try:
            step.scores = validate(self._trainer.model(), self._plan, step.number)
        except NotFinite as error:
            message = f"Training diverged at step {step.number}: depth not finite. {ADVICE}"
            raise Diverged(message) from error
        except (InputError, OSError) as error:  # training can go on without it
            log.warning(f"step {step.number}: no validation. {describe(error)}")


def validate(model: Model, plan: Plan, step: int) -> dict[str, float]:
    """Return the scores by their logged names: their mean, and in a mixture each source's."""
    has_several = len(plan.sources) > 1 or len(plan.validation) > 1
    rows = []
    by_source: dict[str, float] = {}
    for number, name, frames, scoring in plan.validation:
        result = evaluate_model(model, frames, scoring.for_kind(model.kind))
        scores = result.scores | {"blind_abs_rel": result.blind["abs_rel"]}
        rows.append(scores)
        line = (
            f"step {step}: validation AbsRel {scores['abs_rel']:.4f} (blind control "
            f"{scores['blind_abs_rel']:.4f}), delta1 {scores['delta1']:.3f}"
        )
        for metric in result.custom_metrics:
            line += f", {metric} {scores[metric]:.4g}"
        if has_several:
            line += f", on {name}"
            by_source |= {f"val_source{number}_{key}": value for key, value in scores.items()}
        log.info(line)
    return {f"val_{key}": value for key, value in mean_scores(rows).items()} | by_source
