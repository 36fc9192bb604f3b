"""`jaxdepth compare`, and its intervals."""

import csv
import json
from unittest import mock

import fake_rgbd
import numpy as np
import pytest
from commands import TINY
from PIL import Image

import jaxdepth
from jaxdepth.evaluation.custom_metrics import METRICS
from jaxdepth.evaluation.report.comparison_table import as_markdown
from jaxdepth.sweeps.entries import parse_entries
from jaxdepth.sweeps.intervals import paired_interval, scenes_of
from jaxdepth.sweeps.outputs import as_csv


def test_pairing_sees_a_small_gain_that_scenes_would_hide():
    rng = np.random.default_rng(0)
    baseline = rng.uniform(0.1, 0.5, 60) + rng.normal(0, 0.002, (3, 60))
    better = baseline - 0.01 + rng.normal(0, 0.002, (3, 60))
    low, high = paired_interval(better, baseline, np.arange(60))
    assert -0.012 < low < -0.01 < high < -0.008


def test_a_gain_in_one_seed_or_one_scene_is_not_called_real():
    baseline = np.full((3, 40), 0.2)
    scenes = np.repeat(np.arange(4), 10)
    lucky_seed = baseline - [[0.1], [0], [-0.01]]
    assert paired_interval(lucky_seed, baseline, scenes)[1] > 0
    lucky_scene = baseline - np.where(scenes == 0, 0.1, -0.005)
    assert paired_interval(lucky_scene, baseline, scenes)[1] > 0
    assert paired_interval(lucky_scene, baseline, np.arange(40))[1] < 0  # if frames were scenes


@pytest.mark.parametrize(
    ("names", "scenes"),
    [
        (["day/a 1 l", "day/a 20 r", "day/b 1 l"], [0, 0, 1]),
        (["x/hall/1.jpg", "x/den/1.jpg", "x/hall/2.jpg"], [1, 0, 1]),
        (["test/1.png", "test/2.png"], [0, 1]),
    ],
)
def test_scenes_are_drives_or_folders(names, scenes):
    assert scenes_of(names).tolist() == scenes


def test_rows_are_recipes_times_choices_with_their_own_settings():
    entries = parse_entries(["fast", "monodepth2,steps=3", "height=64"], ["batch_size=1,2"])
    assert [entry.label for entry in entries] == [
        "fast batch_size=1",
        "fast batch_size=2",
        "monodepth2 steps=3 batch_size=1",
        "monodepth2 steps=3 batch_size=2",
    ]
    assert entries[3].overrides == ("height=64", "steps=3", "batch_size=2")
    assert len({entry.folder for entry in entries}) == 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fats"], "fast"),
        (["fast", "fast"], "each once"),
        (["fast", "--vary", "seed=1,2"], "but the seed"),
        (["fast", "--vary", "stpes=1,2"], "steps"),
        (["fast", "--seeds", "0"], "at least 1"),
        (["fast", "--corruptions", "snwo"], "snow"),
    ],
)
def test_mistakes_are_refused_before_any_training(cli, tmp_path, words, message):
    assert message in cli("compare", *words, "--data", "synthetic", "--workdir", tmp_path, status=1)
    assert not list(tmp_path.iterdir())


def test_a_users_table_is_not_replaced(cli, tmp_path):
    (tmp_path / "table.md").write_text("mine")
    printed = cli("compare", "fast", "--data", "synthetic", "--workdir", tmp_path, status=1)
    assert "jaxdepth did not write" in printed
    assert (tmp_path / "table.md").read_text() == "mine"


def test_names_stay_text():
    row = {"data": "d", "split": "test", "condition": "clean", "seeds": 0, "diverged": 2}
    row["name"] = "=a|<b>"
    assert "'=a|<b>" in as_csv([row])
    assert r"| =a\|\<b\> | clean | 0, and 2 diverged |" in as_markdown([row])


def read_rows(workdir):
    return json.loads((workdir / "compare.json").read_text())["rows"]


def modification_times(workdir):
    return {file: file.stat().st_mtime_ns for file in workdir.glob("scores/*")}


@pytest.mark.slow
def test_a_table_over_seeds_equals_evaluate_and_a_second_command_trains_nothing(cli, tmp_path):
    data = fake_rgbd.densedepth(tmp_path)
    workdir = tmp_path / "work"
    words = ["compare", TINY, "steps=4", "eval_every=0", "--vary", "learning_rate=0.001,0.03"]
    words += ["--data", data, "--workdir", workdir, "--seeds", 2]
    words += ["--corruptions", "contrast,dark", "--severities", 5]
    printed = cli(*words)
    rows = read_rows(workdir)
    assert [row["condition"] for row in rows[::2]] == ["clean", "corrupted", "contrast 5", "dark 5"]
    baseline, other = rows[:2]
    runs = sorted(workdir.glob("runs/*0.03*/seed=*"))
    errors = [jaxdepth.evaluate(run, data)["abs_rel"] for run in runs]
    assert len(set(errors)) == 2
    assert f"| {np.mean(errors):.3f} ± {np.std(errors, ddof=1):.3f} |" in printed
    assert other["difference"] == pytest.approx(np.mean(errors) - baseline["abs_rel"], abs=1e-6)
    assert other["low"] < other["difference"] < other["high"]
    assert "low" not in baseline
    assert rows[2]["abs_rel"] == pytest.approx((rows[4]["abs_rel"] + rows[6]["abs_rel"]) / 2)
    with (workdir / "table.csv").open() as file:
        assert [float(row["rmse"]) for row in csv.DictReader(file)] == [row["rmse"] for row in rows]
    assert np.asarray(Image.open(workdir / "sensitivity.png")).std() > 10

    scored = modification_times(workdir)
    assert len(scored) == 4
    assert "Training on" not in cli(*words)
    assert read_rows(workdir) == rows
    assert modification_times(workdir) == scored

    # A stored model is a row too, and a user's metric is a column.
    where = ("--data", data, "--test", f"{data},split=test", "--workdir", tmp_path / "stored")
    with mock.patch.dict(METRICS, seven=lambda outputs, example: 7):
        printed = cli("compare", runs[1], *where)
    assert f"| clean | 1 | {errors[1]:.3f} |" in printed
    assert "| seven |" in printed and "| 7.000 |" in printed


@pytest.mark.slow
def test_the_winner_of_a_search_is_scored_and_a_diverged_run_is_counted(cli, tmp_path):
    where = ("steps=2", "--data", f"made:{tmp_path}", "--split", "val", "--seeds", 1, "--workdir")
    cli("compare", TINY, "learning_rate=0.004", *where, tmp_path / "searched", "--trials", 2)
    (table,) = tmp_path.glob("searched/runs/*/seed=0/trials.csv")
    records = [json.loads(file.read_text()) for file in table.parent.glob("trials/*/config.json")]
    assert [record["settings"]["learning_rate"] for record in records] == [0.004, 0.004]
    errors = [float(row["rmse"]) for row in csv.DictReader(table.read_text().splitlines())]
    assert errors[0] < 0.999 * errors[1]
    assert read_rows(tmp_path / "searched")[0]["rmse"] == pytest.approx(errors[0], rel=1e-5)

    printed = cli("compare", TINY, "learning_rate=1e38", *where, tmp_path / "diverged")
    assert "| clean | 0, and 1 diverged |" in printed
