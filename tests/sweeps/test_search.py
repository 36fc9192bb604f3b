"""The study's bookkeeping, then whole searches and the script of tables."""

import csv
import subprocess
import time

import fake_rgbd
import numpy as np
import pytest
from commands import SUPERVISED, command, logged, run
from PIL import Image

import jaxdepth
from jaxdepth.storage.checkpoints import saved_steps
from jaxdepth.sweeps.study import Study
from jaxdepth.sweeps.worker import search_ranges


def study(folder, sampler="random"):
    ranges = search_ranges(jaxdepth.recipe("regression", ["loss.name=fosl_l1", "loss.delta=1"]))
    record = {"format_version": 1, "sampler": sampler, "ranges": ranges, "settings": {"seed": 0}}
    return Study(folder, record)


def fill(workers, count):
    """Scores each trial by how far its rate is from 1e-3."""
    for turn in range(count):
        with (worker := workers[turn % len(workers)]).claim(count) as trial:
            worker.report(trial, {"rmse": abs(np.log10(trial.settings["learning_rate"]) + 3)})
    return sorted(workers[0].trials())


def test_random_trials_cover_the_papers_ranges_whatever_the_number_of_workers(tmp_path):
    drawn = [trial.settings for trial in fill([study(tmp_path / "one")], 60)]
    assert drawn[:6] == [t.settings for t in fill([study(tmp_path), study(tmp_path)], 6)]
    assert drawn[0].keys() == {"learning_rate", "loss.epsilon"}
    decades, _ = np.histogram([d["learning_rate"] for d in drawn], [1e-4, 1e-3, 1e-2, 1e-1])
    assert decades.sum() == 60 and decades.min() > 10
    assert 0.2 < max(d["loss.epsilon"] for d in drawn) <= 0.25


def test_the_smarter_sampler_closes_in(tmp_path):
    random, tpe = (fill([study(tmp_path / name, name)], 40)[20:] for name in ("random", "tpe"))
    errors = [np.median([trial.scores["rmse"] for trial in trials]) for trials in (random, tpe)]
    assert errors[1] < 0.6 * errors[0]


def test_a_running_trial_is_left_alone_and_an_abandoned_one_is_taken_over(tmp_path):
    first, second = study(tmp_path), study(tmp_path)
    with first.claim(1) as abandoned, second.claim(1) as nothing:
        assert nothing is None
    with second.claim(5) as trial:
        assert trial == abandoned
        second.report(trial, None)
    assert [trial.status for trial in first.trials()] == ["diverged"]
    with pytest.raises(jaxdepth.InputError, match="sampler was random and is now tpe"):
        study(tmp_path, "tpe")


def table(file):
    return list(csv.DictReader(file.read_text().splitlines()))


@pytest.mark.slow
def test_two_workers_finish_a_killed_search(tmp_path):
    where = ("--data", fake_rgbd.own_folders(tmp_path), "--workdir", folder := tmp_path / "search")
    settings = (*SUPERVISED, "steps=6", "checkpoint_every=2")
    words = ("search", "regression", *where, "--trials", 3, *settings)
    with subprocess.Popen(command(*words), stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not saved_steps(folder / "trials/0"):
            time.sleep(0.01)
        process.kill()
    with subprocess.Popen(command(*words), stderr=subprocess.PIPE, text=True) as other:
        messages = run(*words).stderr + other.stderr.read()
    assert other.returncode == 0 and "Validating on its last 1 frames" in messages
    assert [messages.count(f"Trial {n}:") for n in range(4)] == [1, 1, 1, 0]
    assert messages.count("Resuming after step") == 1

    rows = table(folder / "trials.csv")
    errors = [logged(folder / "trials" / row["trial"])[-1]["val_rmse"] for row in rows]
    assert [float(row["rmse"]) for row in rows] == errors == sorted(set(errors))
    assert jaxdepth.load(folder / "trials" / rows[0]["trial"]).metric
    assert np.asarray(Image.open(folder / "sensitivity.png")).std() > 10


@pytest.mark.slow
def test_diverged_trials_are_recorded_and_the_search_goes_on(cli, tmp_path):
    where = ("--data", "synthetic", "--workdir", tmp_path, "--rates", 1e37, 1e38)
    printed = cli("search", "regression", *where, "--trials", 2, *SUPERVISED, "steps=4", status=1)
    assert "Every trial diverged" in printed
    assert [row["status"] for row in table(tmp_path / "trials.csv")] == ["diverged"] * 2
