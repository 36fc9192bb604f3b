"""One worker of a search: it trains trials until the study has enough."""

import copy
import json
import shutil
import sys
from pathlib import Path

from ml_collections import ConfigDict

from jaxdepth.config.additions import completed
from jaxdepth.config.checks import check_config
from jaxdepth.config.losses import SEARCH_RANGES
from jaxdepth.data.plan import plan_data
from jaxdepth.errors import Diverged, InputError
from jaxdepth.formats import FORMAT_VERSION
from jaxdepth.search.ranking import write_ranking
from jaxdepth.search.study import Study, Trial
from jaxdepth.training.checkpoints import saved_steps
from jaxdepth.training.loop import train
from jaxdepth.training.workdir import digest

Ranges = dict[str, tuple[float, float]]
PAPER_RATES = (1e-4, 1e-1)


def search_ranges(config: ConfigDict, rates: tuple[float, float] | None = PAPER_RATES) -> Ranges:
    """The learning rate, unless `rates` is None, and each loss constant that has no value."""
    ranges = {"learning_rate": rates} if rates else {}
    for name, limits in SEARCH_RANGES.get(config.loss.get("name"), {}).items():
        if config.loss[name] is None:
            ranges[f"loss.{name}"] = limits
    return ranges


def search(
    config: ConfigDict,
    data: str,
    workdir: Path,
    *,
    ranges: Ranges,
    val_data: str | None = None,
    trials: int = 20,
    sampler: str = "random",
) -> list[Trial]:
    """Returns every trial, ranked by validation RMSE. Trials differ only in `ranges`' keys."""
    config = completed(config)
    check_config(config)
    if not ranges:
        raise InputError("Every setting is fixed, which leaves nothing to search. Use `train`.")
    config.eval_every = config.eval_every or config.steps
    examples, validation = plan_data(config, data, val_data)
    if validation is None and config.objective == "regression" and config.data.val_frames:
        available = len(plan_data(_with(config, {"data.subset": 0}), data, None).examples)
        config.data.holdout = max(available // 10, 1)
        _say(f"{data} has no val split. Validating on its last {config.data.holdout} frames.")
        examples, validation = plan_data(config, data, val_data)
    if validation is None:
        raise InputError("A search ranks trials on labelled validation frames. Give --val-data.")

    record = {"format_version": FORMAT_VERSION, "sampler": sampler, "ranges": ranges}
    frames = {"train": digest(examples.names), "val": digest(validation[0].names)}
    study = Study(workdir, record | {"settings": config.to_dict(), "data_digest": frames})
    while True:
        with study.claim(trials) as trial:
            if trial:
                drawn = ", ".join(f"{key}={value:.4g}" for key, value in trial.settings.items())
                _say(f"Trial {trial.number}: {drawn}")
                study.report(trial, _run(_with(config, trial.settings), data, val_data, trial))
        with study.turn():
            ranked = study.trials()
            write_ranking(ranked, workdir)
        if trial is None:
            return ranked


def _with(config: ConfigDict, settings: dict[str, float]) -> ConfigDict:
    changed = copy.deepcopy(config)
    changed.update_from_flattened_dict(settings)
    return changed


def _run(
    config: ConfigDict, data: str, val_data: str | None, trial: Trial
) -> dict[str, float] | None:
    """The last step's validation scores. Only that step's checkpoint is kept."""
    try:
        train(config, data, trial.workdir, val_data=val_data)
    except Diverged as error:
        _say(f"Trial {trial.number} is recorded as diverged. {error}")
        return None
    for step in saved_steps(trial.workdir)[:-1]:
        shutil.rmtree(trial.workdir / "checkpoints" / str(step))
    last = json.loads((trial.workdir / "metrics.jsonl").read_bytes().splitlines()[-1])
    return {key.removeprefix("val_"): value for key, value in last.items() if key[:4] == "val_"}


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
