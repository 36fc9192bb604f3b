"""An Optuna study in a folder, shared by any number of workers that may die at any time.

A worker holds a file lock on its trial. The system frees the lock when the worker dies, so the
next worker can tell an abandoned trial from a running one, and resume it.
"""

import contextlib
import math
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import filelock
import optuna
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial

Ranges = Mapping[str, tuple[float, float]]  # the lowest and the highest value, by dotted key
Sampler = Literal["random", "tpe"]

_RANDOM_TRIALS = 5  # before the TPE sampler has enough to go on
_SHOWN_SCORES = ("rmse", "abs_rel", "delta1")


class Trial(NamedTuple):
    """One run of a search."""

    number: int
    settings: dict[str, float]  # the values that were drawn for it
    workdir: Path
    status: Literal["finished", "diverged", "running"]
    scores: dict[str, float]  # on the validation frames, after the last step

    def as_row(self, rank: int) -> dict[str, Any]:
        """Return its row in the search's table. Without scores, it has no rank."""
        return {
            "rank": rank if self.scores else "",
            "trial": self.number,
            "status": self.status,
            **self.settings,
            **{name: self.scores.get(name, "") for name in _SHOWN_SCORES},
        }


def study_lock(folder: Path) -> filelock.BaseFileLock:
    """Return the lock that keeps other workers out of a search's record, study and tables."""
    return filelock.FileLock(folder / "study.lock", fallback_to_soft=False)


class Study:
    """The trials of a search. It draws new ones, and hands each to one worker at a time."""

    def __init__(self, folder: Path, ranges: Ranges, sampler: Sampler, seed: int) -> None:
        self._folder = folder
        self._ranges = ranges
        self._sampler = sampler
        self._seed = seed
        (folder / "trials").mkdir(parents=True, exist_ok=True)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with study_lock(folder):
            storage = JournalStorage(JournalFileBackend(str(folder / "study.journal")))
            self._study = optuna.create_study(
                storage=storage, study_name="jaxdepth", load_if_exists=True
            )

    def trials(self) -> list[Trial]:
        """Return every trial, the best first, except any whose worker died while drawing it."""
        drawn = [trial for trial in self._study.trials if "drawn" in trial.user_attrs]
        trials = [self._describe(trial) for trial in drawn]
        return sorted(trials, key=lambda trial: trial.scores.get("rmse", math.inf))

    @contextlib.contextmanager
    def claim(self, count: int) -> Iterator[Trial | None]:
        """Hold an abandoned trial, or else a new one. Yield None if there are `count` already."""
        with contextlib.ExitStack() as held:
            with study_lock(self._folder):
                trial = self._lock_next(count, held)
            yield trial

    def report(self, trial: Trial, scores: dict[str, float] | None) -> None:
        """End a trial. Without scores it has diverged, and the sampler learns to avoid it."""
        with study_lock(self._folder):
            self._study.set_user_attr(f"scores {trial.number}", scores or {})
            self._study.tell(trial.number, scores["rmse"] if scores else math.inf)

    def _lock_next(self, count: int, held: contextlib.ExitStack) -> Trial | None:
        trials = self.trials()
        for trial in trials:
            if trial.status == "running" and _try_to_lock(trial, held):
                return trial
        if len(trials) >= count:
            return None
        trial = self._draw()
        _try_to_lock(trial, held)
        return trial

    def _draw(self) -> Trial:
        # Seeded by its number, a random trial is the same however many workers there are.
        seed = (1000 * self._seed + len(self._study.trials)) % 2**32
        if self._sampler == "tpe":
            with warnings.catch_warnings(action="ignore"):  # `constant_liar` is experimental
                self._study.sampler = optuna.samplers.TPESampler(
                    seed=seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True
                )
        else:
            self._study.sampler = optuna.samplers.RandomSampler(seed)
        distributions: dict[str, BaseDistribution] = {
            key: FloatDistribution(low, high, log=key == "learning_rate")
            for key, (low, high) in self._ranges.items()
        }
        trial = self._study.ask(distributions)
        trial.set_user_attr("drawn", True)
        return self._describe(self._study.trials[trial.number])

    def _describe(self, trial: FrozenTrial) -> Trial:
        workdir = self._folder / "trials" / str(trial.number)
        if not trial.state.is_finished():
            return Trial(trial.number, trial.params, workdir, "running", {})
        scores = self._study.user_attrs[f"scores {trial.number}"]
        return Trial(
            trial.number, trial.params, workdir, "finished" if scores else "diverged", scores
        )


def _try_to_lock(trial: Trial, held: contextlib.ExitStack) -> bool:
    """Lock a trial until `held` closes. Return False if another worker has it."""
    trial.workdir.mkdir(exist_ok=True)
    lock = filelock.FileLock(trial.workdir / "trial.lock", blocking=False, fallback_to_soft=False)
    try:
        held.enter_context(lock)
    except filelock.Timeout:
        return False
    return True
