"""One worker of a search: it trains trials until the study has enough.

A worker may be many processes. They train each trial together, and the leader keeps the study.
"""

import contextlib
import json
import shutil
import sys
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxdepth.data.contents import digest
from jaxdepth.data.survey import checking_share
from jaxdepth.runtime import cluster
from jaxdepth.runtime.errors import Diverged, InputError
from jaxdepth.runtime.locations import location
from jaxdepth.runtime.writing import protect
from jaxdepth.storage.checkpoints import saved_steps
from jaxdepth.storage.formats import FORMAT_VERSION, read_record
from jaxdepth.storage.workdir import Folder, open_folder
from jaxdepth.sweeps.ranking import write_ranking
from jaxdepth.sweeps.study import Study, Trial
from jaxdepth.training.config.losses import SEARCH_RANGES
from jaxdepth.training.config.revisions import as_begun
from jaxdepth.training.config.schema import Settings
from jaxdepth.training.loop import train_in
from jaxdepth.training.plan import Plan, Specs, plan_data
from jaxdepth.training.run_record import describe_run
from jaxdepth.training.starting import prepared

Ranges = dict[str, tuple[float, float]]
PAPER_RATES = (1e-4, 1e-1)
_REPORTS = ("trials.csv", "sensitivity.png")


def search_ranges(config: ConfigDict, rates: tuple[float, float] | None = PAPER_RATES) -> Ranges:
    """The learning rate, unless `rates` is None, and each loss constant that has no value."""
    ranges = {"learning_rate": rates} if rates else {}
    if not config.loss.get("labels"):
        return ranges
    for name, limits in SEARCH_RANGES.get(config.loss.get("name"), {}).items():
        if config.loss[name] is None:
            ranges[f"loss.{name}"] = limits
    return ranges


def search(
    config: ConfigDict,
    data: Specs,
    workdir: str | Path,
    *,
    ranges: Ranges,
    val_data: Specs | None = None,
    trials: int = 20,
    sampler: str = "random",
    overwrite: bool = False,
) -> list[Trial]:
    """Returns every trial, ranked by validation RMSE. Trials differ only in `ranges`' keys."""
    cluster.join()
    file = location(workdir) / "search.json"
    begun = cluster.on_leader(lambda: read_record(file) if file.is_file() else {})
    settings = cluster.together(lambda: prepared(as_begun(config, begun)))
    if not overwrite:
        ours = (location(workdir) / "search.json").exists()
        protect([location(workdir) / name for name in _REPORTS], lambda _: ours)
    if not ranges:
        raise InputError("Every setting is fixed, which leaves nothing to search. Use `train`.")
    settings = settings.changed({"eval_every": settings.run.eval_every or settings.run.steps})
    with checking_share(*cluster.share()):
        settings, plan = cluster.together(lambda: _plan(settings, data, val_data))
    frames = {
        "train": digest([name for source in plan.sources for name in source.examples.names]),
        "val": digest([name for each in plan.validation for name in each.frames.names]),
    }
    record = {"format_version": FORMAT_VERSION, "sampler": sampler, "ranges": ranges}
    record |= {"settings": settings.recipe, "data_digest": frames}
    record["data"] = describe_run(plan, contents=True)["data"]
    with open_folder(workdir) as folder:
        study = cluster.together(lambda: Study(folder.path, record) if cluster.leads() else None)
        while _next_trial(study, trials, folder, (settings, data, val_data)):
            cluster.on_leader(lambda: _rank(study, folder))
        ranked = [Trial(*row) for row in cluster.on_leader(lambda: _rank(study, folder))]
    return [trial._replace(workdir=location(trial.workdir)) for trial in ranked]


def _plan(settings: Settings, data: Specs, val_data: Specs | None) -> tuple[Settings, Plan]:
    """Holds frames out if there are no others to validate on."""
    plan = plan_data(settings, data, val_data)
    if not plan.validation and settings.recipe["loss"]["labels"] and settings.data.val_frames:
        whole = plan_data(settings.changed({"data.subset": 0}), data).sources
        smallest = min((s for s in whole if "depth" in s.fields), key=lambda s: len(s.examples))
        count = max(len(smallest.examples) // 10, 1)
        _say(f"{smallest.spec} has no val split. Validating on its last {count} frames.")
        settings = settings.changed({"data.holdout": count})
        plan = plan_data(settings, data, val_data)
    if not plan.validation:
        raise InputError("A search ranks trials on labelled validation frames. Give --val-data.")
    return settings, plan


def _next_trial(
    study: Study | None, count: int, folder: Folder, task: tuple[Settings, Specs, Specs | None]
) -> bool:
    """Trains one trial, unless the study has enough. Only the leader has the study."""
    with contextlib.ExitStack() as held:
        trial = cluster.together(lambda: study and held.enter_context(study.claim(count)))
        if (drawn := cluster.gather(trial and (trial.number, trial.settings))[0]) is None:
            return False
        (number, values), (settings, data, val_data) = drawn, task
        _say(f"Trial {number}: " + ", ".join(f"{k}={value:.4g}" for k, value in values.items()))
        try:
            train_in(
                inside := folder.inside(f"trials/{number}"),
                settings.changed(values),
                data,
                val_data,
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
    if folder.mirror:
        folder.mirror.publish()
    return [(t.number, t.settings, f"{folder.name}/trials/{t.number}", *t[3:]) for t in ranked]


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
