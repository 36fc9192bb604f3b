"""`jaxdepth compare`, and its intervals."""

import csv
import json
import shutil

import fake_rgbd
import numpy as np
import pytest
from commands import ROOT, TINY
from PIL import Image

from jaxdepth.evaluation.report.comparisons import as_markdown
from jaxdepth.sweeps.entries import entries_of
from jaxdepth.sweeps.intervals import paired_interval, scenes_of
from jaxdepth.sweeps.table import as_csv


def test_pairing_sees_a_small_gain_that_scenes_would_hide():
    rng = np.random.default_rng(0)
    base = rng.uniform(0.1, 0.5, 60) + rng.normal(0, 0.002, (3, 60))
    low, high = paired_interval(base - 0.01 + rng.normal(0, 0.002, (3, 60)), base, np.arange(60))
    assert -0.012 < low < -0.01 < high < -0.008


def test_a_gain_in_one_seed_or_one_scene_is_not_called_real():
    base, scenes = np.full((3, 40), 0.2), np.repeat(np.arange(4), 10)
    assert paired_interval(base - [[0.1], [0], [-0.01]], base, scenes)[1] > 0
    lucky = base - np.where(scenes == 0, 0.1, -0.005)
    assert (
        paired_interval(lucky, base, scenes)[1] > 0 > paired_interval(lucky, base, np.arange(40))[1]
    )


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
    found = entries_of(["fast", "robust,steps=3", "height=64"], ["batch_size=1,2"])
    assert [each.label for each in found][1:3] == [
        "fast batch_size=2",
        "robust steps=3 batch_size=1",
    ]
    assert found[3].settings == ("height=64", "steps=3", "batch_size=2")
    assert len({each.folder for each in found}) == 4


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


def test_names_stay_text():
    row = {
        "data": "d",
        "split": "test",
        "name": "=a|<b>",
        "condition": "clean",
        "seeds": 0,
        "diverged": 2,
    }
    assert "'=a|<b>" in as_csv([row])
    assert r"| =a\|\<b\> | clean | 0, and 2 diverged |" in as_markdown([row])


@pytest.mark.slow
def test_a_table_over_seeds_equals_evaluate_and_a_second_command_trains_nothing(cli, tmp_path):
    spec, work = fake_rgbd.densedepth(tmp_path), tmp_path / "work"
    flags = (
        "--data",
        spec,
        "--workdir",
        work,
        "--seeds",
        2,
        "--corruptions",
        "fog,dark",
        "--severities",
        5,
    )
    words = (
        "compare",
        TINY,
        "steps=4",
        "eval_every=0",
        "--vary",
        "learning_rate=0.001,0.03",
        *flags,
    )
    printed = cli(*words)
    rows = json.loads((work / "compare.json").read_text())["rows"]
    assert [row["condition"] for row in rows[::2]] == ["clean", "corrupted", "fog 5", "dark 5"]
    errors = []
    for run in sorted(work.glob("runs/*0.03*/seed=*")):
        cli("evaluate", run, "--data", spec, "--json", tmp_path / "score.json")
        errors.append(json.loads((tmp_path / "score.json").read_text())["abs_rel"])
    assert len(set(errors)) == 2
    assert f"| {np.mean(errors):.3f} ± {np.std(errors, ddof=1):.3f} |" in printed
    assert rows[1]["difference"] == pytest.approx(np.mean(errors) - rows[0]["abs_rel"], abs=1e-6)
    assert rows[1]["low"] < rows[1]["difference"] < rows[1]["high"] and "low" not in rows[0]
    assert rows[2]["abs_rel"] == pytest.approx((rows[4]["abs_rel"] + rows[6]["abs_rel"]) / 2)
    with (work / "table.csv").open() as file:
        assert [float(row["rmse"]) for row in csv.DictReader(file)] == [row["rmse"] for row in rows]
    assert np.asarray(Image.open(work / "sensitivity.png")).std() > 10

    table, kept = (
        (work / "table.md").read_text(),
        {f: f.stat().st_mtime_ns for f in work.glob("scores/*")},
    )
    assert "step 1/" not in cli(*words) and (work / "table.md").read_text() == table
    assert kept == {f: f.stat().st_mtime_ns for f in work.glob("scores/*")} and len(kept) == 4

    stored = (
        "compare",
        run,
        "--data",
        spec,
        "--test",
        f"{spec},split=test",
        "--workdir",
        tmp_path / "one",
    )
    assert f"| clean | 1 | {errors[1]:.3f} |" in cli(*stored)


def test_the_first_format_shows_in_a_report(cli, tmp_path):
    shutil.copy(ROOT / "tests/stored/compare_1.json", tmp_path / "compare.json")
    cli("report", tmp_path, "--out", tmp_path / "r.html")
    row = json.loads((tmp_path / "compare.json").read_text())["rows"][-1]
    assert (
        "{difference:+.3f} ({low:+.3f} to {high:+.3f})".format(**row)
        in (tmp_path / "r.html").read_text()
    )
