"""The study's bookkeeping, and whole searches."""

import csv
import subprocess
import time

import fake_rgbd
import numpy as np
import pytest
from commands import TINY, command, logged
from PIL import Image

import jaxdepth
from jaxdepth.storage.checkpoints import saved_steps
from jaxdepth.sweeps.study import Study
from jaxdepth.training.config.settings import search_ranges

RANGES = {"learning_rate": (1e-4, 0.1), "loss.epsilon": (0.0, 0.25)}


def study(folder, sampler="random"):
    return Study(folder, RANGES, sampler, seed=0)


def fill(workers, count):
    """Let workers take turns. A trial's error is how far its rate is from 1e-3, in decades."""
    for turn in range(count):
        worker = workers[turn % len(workers)]
        with worker.claim(count) as trial:
            worker.report(trial, {"rmse": abs(np.log10(trial.settings["learning_rate"]) + 3)})
    return sorted(workers[0].trials(), key=lambda trial: trial.number)


def read_table(folder):
    return list(csv.DictReader((folder / "trials.csv").read_text().splitlines()))


def test_the_constants_that_are_not_stated_are_searched():
    config = jaxdepth.recipe("regression", ["loss.name=fosl_l1", "loss.delta=1"])
    assert search_ranges(config) == {"loss.epsilon": (0.0, 0.25)}
    assert search_ranges(jaxdepth.recipe("fast")) == {}


def test_random_trials_cover_the_ranges_whatever_the_number_of_workers(tmp_path):
    drawn = [trial.settings for trial in fill([study(tmp_path / "one")], 60)]
    by_two = fill([study(tmp_path / "two"), study(tmp_path / "two")], 6)
    assert [trial.settings for trial in by_two] == drawn[:6]
    rates = [values["learning_rate"] for values in drawn]
    decades, _ = np.histogram(rates, [1e-4, 1e-3, 1e-2, 1e-1])
    assert decades.sum() == 60
    assert decades.min() > 10
    assert 0.2 < max(values["loss.epsilon"] for values in drawn) <= 0.25


def test_tpe_closes_in_on_the_best_rate(tmp_path):
    errors = {}
    for sampler in ("random", "tpe"):
        later_trials = fill([study(tmp_path / sampler, sampler)], 40)[20:]
        errors[sampler] = np.median([trial.scores["rmse"] for trial in later_trials])
    assert errors["tpe"] < 0.6 * errors["random"]


def test_a_running_trial_is_left_alone_and_an_abandoned_one_is_taken_over(tmp_path):
    first = study(tmp_path)
    second = study(tmp_path)
    with first.claim(1) as abandoned, second.claim(1) as nothing:
        assert nothing is None
    with second.claim(5) as trial:
        assert trial == abandoned
        second.report(trial, None)
    assert [trial.status for trial in first.trials()] == ["diverged"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--trials 0", "at least 1"),
        ("--rates 0.1 0.01", "0 < LOW <= HIGH"),
        ("--rates 0.01 0.1 learning_rate=0.1", "cannot go with learning_rate="),
        ("learning_rate=0.1 loss.name=l1", "nothing to search"),
    ],
)
def test_mistakes_are_refused_before_any_training(cli, tmp_path, words, message):
    where = ("--data", "synthetic", "--workdir", tmp_path)
    assert message in cli("search", "regression", *where, *words.split(), status=1)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_two_workers_finish_a_killed_search(cli, tmp_path):
    folder = tmp_path / "search"
    where = ("--data", fake_rgbd.own_folders(tmp_path), "--workdir", folder)
    words = ("search", TINY, *where, "--trials", 3, "steps=16", "checkpoint_every=2")
    with subprocess.Popen(command(*words), stderr=subprocess.DEVNULL) as killed:
        while killed.poll() is None and not saved_steps(folder / "trials/0"):
            time.sleep(0.01)
        killed.kill()
    with subprocess.Popen(command(*words), stderr=subprocess.PIPE, text=True) as other:
        messages = cli(*words) + other.stderr.read()
    assert other.returncode == 0, messages
    assert "Validating on its last 1 frames" in messages
    assert [messages.count(f"Trial {number}:") for number in range(4)] == [1, 1, 1, 0]
    assert messages.count("Resuming after step") == 1

    rows = read_table(folder)
    errors = [logged(folder / "trials" / row["trial"])[-1]["val_rmse"] for row in rows]
    assert [float(row["rmse"]) for row in rows] == errors == sorted(set(errors))
    best = folder / "trials" / rows[0]["trial"]
    assert saved_steps(best) == [16]
    assert jaxdepth.load(best).metric
    assert np.asarray(Image.open(folder / "sensitivity.png")).std() > 10


@pytest.mark.slow
def test_diverged_trials_are_recorded_and_only_the_same_search_goes_on(cli, tmp_path):
    folder = tmp_path / "search"
    where = ("--data", f"made:{tmp_path}", "--workdir", folder)
    words = ("search", TINY, "steps=4", *where, "--trials", 2, "--rates", 1e37, 1e38)
    assert "Every trial diverged" in cli(*words, status=1)
    assert [row["status"] for row in read_table(folder)] == ["diverged"] * 2

    assert "sampler was random and is now tpe" in cli(*words, "--sampler", "tpe", status=1)
    assert "steps was 4 and is now 5" in cli(*words, "steps=5", status=1)
    assert "ranges.learning_rate was" in cli(*words, "--rates", 1e-3, 1e-2, status=1)
