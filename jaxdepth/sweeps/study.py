"""An Optuna study in a folder, shared by any number of workers that may die at any time.

A worker holds a file lock on its trial. The system frees the lock when the worker dies, so the
next worker can tell an abandoned trial from a running one, and resume it.
"""

import contextlib
import fcntl
import json
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial

from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.writing import write_json
from jaxdepth.storage.formats import parse_record, read_record
from jaxdepth.training.config.recipes import flatten
from jaxdepth.training.data_changes import source_changes

_RANDOM_FIRST = 5  # trials before the TPE sampler has enough to go on


class Trial(NamedTuple):
    number: int
    settings: dict[str, float]
    workdir: Path
    status: str  # "finished", "diverged" or "running"
    scores: dict[str, float]  # on the validation frames, after the last step


class Study:
    """`record` describes the search. A folder that holds another one is refused."""

    def __init__(self, folder: Path, record: dict[str, Any]) -> None:
        self._folder, self._record = folder, record
        (folder / "trials").mkdir(parents=True, exist_ok=True)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with self.turn():
            _check_same(folder / "search.json", record)
            self._storage = JournalStorage(JournalFileBackend(str(folder / "study.journal")))
            self._study = optuna.create_study(
                storage=self._storage, study_name="jaxdepth", load_if_exists=True
            )

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Keeps other workers out of the study and its reports."""
        with (self._folder / "study.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def trials(self) -> list[Trial]:
        """Every trial, the best first. One whose worker died while drawing it does not count."""
        found = [self._describe(t) for t in self._study.trials if "drawn" in t.user_attrs]
        return sorted(found, key=lambda trial: trial.scores.get("rmse", math.inf))

    @contextlib.contextmanager
    def claim(self, count: int) -> Iterator[Trial | None]:
        """An abandoned trial, or else a new one if there are fewer than `count`, or else None."""
        with contextlib.ExitStack() as held:
            with self.turn():
                trials = self.trials()
                running = (trial for trial in trials if trial.status == "running")
                trial = next((trial for trial in running if _lock(trial, held)), None)
                if trial is None and len(trials) < count:
                    _lock(trial := self._draw(), held)
            yield trial

    def report(self, trial: Trial, scores: dict[str, float] | None) -> None:
        """Ends a trial. Without scores it has diverged, and the sampler learns to avoid it."""
        with self.turn():
            self._study.set_user_attr(f"scores {trial.number}", scores or {})
            self._study.tell(trial.number, scores["rmse"] if scores else math.inf)

    def _draw(self) -> Trial:
        # Seeded by its number, a random trial is the same however many workers there are.
        seed = (1000 * self._record["settings"]["seed"] + len(self._study.trials)) % 2**32
        self._study.sampler = optuna.samplers.RandomSampler(seed)
        if self._record["sampler"] == "tpe":
            with warnings.catch_warnings(action="ignore"):  # `constant_liar` is experimental
                self._study.sampler = optuna.samplers.TPESampler(
                    seed=seed, n_startup_trials=_RANDOM_FIRST, constant_liar=True
                )
        space: dict[str, BaseDistribution] = {
            key: FloatDistribution(low, high, log=key == "learning_rate")
            for key, (low, high) in self._record["ranges"].items()
        }
        trial = self._study.ask(space)
        trial.set_user_attr("drawn", True)
        return self._describe(self._study.trials[trial.number])

    def _describe(self, trial: FrozenTrial) -> Trial:
        workdir = self._folder / "trials" / str(trial.number)
        if not trial.state.is_finished():
            return Trial(trial.number, trial.params, workdir, "running", {})
        scores = self._study.user_attrs[f"scores {trial.number}"]
        status = "finished" if scores else "diverged"
        return Trial(trial.number, trial.params, workdir, status, scores)


def _lock(trial: Trial, held: contextlib.ExitStack) -> bool:
    trial.workdir.mkdir(exist_ok=True)
    try:
        lock = held.enter_context((trial.workdir / "trial.lock").open("a"))
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _check_same(file: Path, record: dict[str, Any]) -> None:
    if not file.exists():
        write_json(file, record)
    stored, given = read_record(file), parse_record(json.dumps(record), file)
    was, now = stored.pop("data", None), given.pop("data", None)  # the first release stored none
    old, new = flatten(stored), flatten(given)
    conflicts = [
        f"{key.removeprefix('settings.')} was {old.get(key)} and is now {new.get(key)}"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key) and key != "settings.data.may_change"
    ]
    if was and not conflicts:
        conflicts = source_changes(was, now, may_change := new["settings.data.may_change"])
        for before, after in zip(_val_specs(was), _val_specs(now), strict=False):
            conflicts += source_changes({"train": before}, {"train": after}, may_change)
    if conflicts:
        raise InputError(
            f"Cannot resume the search in {file.parent}: {'; '.join(conflicts)}. "
            "Repeat the settings in its search.json, or use another --workdir."
        )


def _val_specs(data: dict[str, Any]) -> list[str]:
    return data["val"] if isinstance(data["val"], list) else [data["val"] or ""]
