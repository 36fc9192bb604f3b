"""One worker of a search: it trains trials until the study has enough.

A worker may be many processes. They train each trial together, and the leader keeps the study.
"""

import contextlib
import copy
import json
import shutil
import sys
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxdepth import cluster
from jaxdepth.config.additions import completed
from jaxdepth.config.checks import check_config
from jaxdepth.config.losses import SEARCH_RANGES
from jaxdepth.data.plan import Plan, plan_data
from jaxdepth.data.survey import checking_share
from jaxdepth.errors import Diverged, InputError
from jaxdepth.formats import FORMAT_VERSION
from jaxdepth.locations import location
from jaxdepth.search.ranking import write_ranking
from jaxdepth.search.study import Study, Trial
from jaxdepth.training.checkpoints import saved_steps
from jaxdepth.training.folder import Folder, open_folder
from jaxdepth.training.loop import train_in
from jaxdepth.training.workdir import describe_contents, digest
from jaxdepth.writing import protect

Ranges = dict[str, tuple[float, float]]
PAPER_RATES = (1e-4, 1e-1)
_REPORTS = ("trials.csv", "sensitivity.png")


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
    workdir: str | Path,
    *,
    ranges: Ranges,
    val_data: str | None = None,
    trials: int = 20,
    sampler: str = "random",
    overwrite: bool = False,
) -> list[Trial]:
    """Returns every trial, ranked by validation RMSE. Trials differ only in `ranges`' keys."""
    cluster.join()
    config = completed(config)
    check_config(config)
    if not overwrite:
        ours = (location(workdir) / "search.json").exists()
        protect([location(workdir) / name for name in _REPORTS], lambda _: ours)
    if not ranges:
        raise InputError("Every setting is fixed, which leaves nothing to search. Use `train`.")
    config.eval_every = config.eval_every or config.steps
    with checking_share(*cluster.share()):
        plan = cluster.together(lambda: _plan(config, data, val_data))
    assert plan.validation
    frames = {"train": digest(plan.examples.names), "val": digest(plan.validation[0].names)}
    record = {"format_version": FORMAT_VERSION, "sampler": sampler, "ranges": ranges}
    record |= {"settings": config.to_dict(), "data_digest": frames}
    record["data"] = {"train": data, "val": val_data, **describe_contents(plan)}
    with open_folder(workdir) as folder:
        study = cluster.together(lambda: Study(folder.path, record) if cluster.leads() else None)
        while _next_trial(study, trials, folder, (config, data, val_data)):
            cluster.on_leader(lambda: _rank(study, folder))
        ranked = [Trial(*row) for row in cluster.on_leader(lambda: _rank(study, folder))]
    return [trial._replace(workdir=location(trial.workdir)) for trial in ranked]


def _plan(config: ConfigDict, data: str, val_data: str | None) -> Plan:
    """Holds frames out in `config` if there are no others to validate on."""
    plan = plan_data(config, data, val_data)
    if plan.validation is None and config.objective == "regression" and config.data.val_frames:
        available = len(plan_data(_with(config, {"data.subset": 0}), data, None).examples)
        config.data.holdout = max(available // 10, 1)
        _say(f"{data} has no val split. Validating on its last {config.data.holdout} frames.")
        plan = plan_data(config, data, val_data)
    if plan.validation is None:
        raise InputError("A search ranks trials on labelled validation frames. Give --val-data.")
    return plan


def _next_trial(
    study: Study | None, count: int, folder: Folder, task: tuple[ConfigDict, str, str | None]
) -> bool:
    """Trains one trial, unless the study has enough. Only the leader has the study."""
    with contextlib.ExitStack() as held:
        trial = cluster.together(lambda: study and held.enter_context(study.claim(count)))
        if (drawn := cluster.gather(trial and (trial.number, trial.settings))[0]) is None:
            return False
        (number, settings), (config, data, val_data) = drawn, task
        _say(f"Trial {number}: " + ", ".join(f"{k}={value:.4g}" for k, value in settings.items()))
        try:
            train_in(
                inside := folder.inside(f"trials/{number}"), _with(config, settings), data, val_data
            )
            scores = cluster.on_leader(lambda: _conclude(inside.path))
        except Diverged as error:
            _say(f"Trial {number} is recorded as diverged. {error}")
            scores = None
        if study and trial:
            study.report(trial, scores)
    return True


def _rank(study: Study | None, folder: Folder) -> list[tuple[Any, ...]]:
    """Writes the table and the plots. Returns the trials, with their folders as text."""
    assert study
    with study.turn():
        write_ranking(ranked := study.trials(), folder.path)
    if folder.publish:
        folder.publish()
    return [(t.number, t.settings, f"{folder.name}/trials/{t.number}", *t[3:]) for t in ranked]


def _with(config: ConfigDict, settings: dict[str, float]) -> ConfigDict:
    changed = copy.deepcopy(config)
    changed.update_from_flattened_dict(settings)
    return changed


def _conclude(workdir: Path) -> dict[str, float]:
    """The last step's validation scores. Only that step's checkpoint is kept."""
    last = json.loads((workdir / "metrics.jsonl").read_bytes().splitlines()[-1])
    if "val_rmse" not in last:
        raise InputError(f"{workdir} was not validated. Mend the frames, and delete that folder.")
    for step in saved_steps(workdir)[:-1]:
        shutil.rmtree(workdir / "checkpoints" / str(step))
    return {key.removeprefix("val_"): value for key, value in last.items() if key[:4] == "val_"}


def _say(message: str) -> None:
    if cluster.leads():
        print(message, file=sys.stderr, flush=True)
