"""Scoring models, and other tools' predictions."""

import json

import numpy as np
import pytest
from fake_kitti import DRIVE, view
from made_up_models import made_up_model, small_networks  # noqa: F401

import jaxdepth
from jaxdepth.data.example import Example
from jaxdepth.data.scoring import Scoring
from jaxdepth.data.source import ListedSource
from jaxdepth.evaluation.evaluator import evaluate_versions
from jaxdepth.evaluation.frame_scores import score_frame

DOCUMENTED_KEYS = (
    "abs_rel sq_rel rmse rmse_log rmse_log1p log10 delta1 delta2 delta3 count "
    "model protocol skipped notes dee blind"
)


@pytest.fixture
def score(cli, clean_kitti, tmp_path):
    """Score inverse depth on KITTI. It returns the JSON, or what a failing command printed."""

    def call(disparities, *flags, root=clean_kitti, status=0):
        np.save(tmp_path / "d.npy", disparities)
        words = ("--disparities", tmp_path / "d.npy", "--data", f"kitti:{root}", *flags)
        printed = cli("evaluate", *words, "--json", tmp_path / "s.json", status=status)
        return printed if status else json.loads((tmp_path / "s.json").read_text())

    return call


def true_disparities(*numbers):
    """Return the frames' inverse depth, moved by one pixel as KITTI's lidar projection is."""
    return np.stack([np.roll(1 / view(number)[1], (-1, -1), (0, 1)) for number in numbers])


def test_the_reference_ramp_gets_the_reference_scores(score, real_data):
    ramp = np.maximum((np.arange(192, dtype=np.float32) + 0.5) / 192 - 0.35, 0.02)
    result = score(np.broadcast_to(ramp[:, None], (38, 192, 640)), root=real_data / "kitti")
    expected = json.loads((real_data / "kitti/reference.json").read_text())["ramp"]["scores"]
    assert {name: result[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert result["count"] == 38


def test_true_depth_is_perfect_at_any_scale_unless_alignment_is_off(score):
    result = score(true_disparities(0, 7) * 2)
    assert set(DOCUMENTED_KEYS.split()) <= set(result)
    assert result["abs_rel"] < 1e-5
    assert result["blind"]["abs_rel"] > 0.02
    assert score(true_disparities(0, 7) * 2, "--align", "none")["abs_rel"] == pytest.approx(0.5)


def test_depth_in_place_of_inverse_depth_brings_a_warning(score):
    (note,) = score(1 / true_disparities(0, 7))["notes"]
    assert "looks like depth" in note


def test_a_split_may_be_a_file(score, tmp_path):
    (tmp_path / "mine.txt").write_text(f"{DRIVE} 3 l")
    result = score(true_disparities(3)[:, None], "--split", tmp_path / "mine.txt")
    assert result["count"] == 1
    assert result["abs_rel"] < 1e-5


def test_the_cap_drops_far_labels_and_clips_far_predictions():
    label = np.array([[5.0, 8, 20, 0]])
    depth = np.array([[5.0, 50, 1, 1]])
    scores = score_frame(1 / depth, label, Scoring(max_depth=10, align="none"))
    assert scores["abs_rel"] == pytest.approx((0 + 2 / 8) / 2)


def test_each_image_counts_once_however_many_labels_it_has():
    image = np.zeros((1, 3, 3), np.uint8)
    labels = np.array([[[2, 2, 2]], [[4, 0, 0]], [[0, 0, 0]]], np.float32)
    examples = [Example({"image": image, "depth": label}) for label in labels]
    frames = ListedSource(["full", "sparse", "empty"], examples.__getitem__)

    def two_metres(examples):
        return ({"inverse_depth": np.full((1, 1), 0.5)} for _ in examples)

    (result,) = evaluate_versions(two_metres, frames, Scoring(80, "none"), versions=1)
    assert result.scores["abs_rel"] == 0.25
    assert result.count == 2
    assert result.skipped == ["empty"]


def test_python_returns_what_the_command_writes(cli, clean_kitti, tmp_path):
    file = made_up_model().save(tmp_path)
    data = f"kitti:{clean_kitti}"
    printed = cli("evaluate", file, "--data", data, "--json", tmp_path / "s.json")
    written = json.loads((tmp_path / "s.json").read_text())
    assert jaxdepth.evaluate(file, data) == written
    rows = {line.split()[0]: line.split() for line in printed.splitlines() if line.strip()}
    assert rows["model"][1] == f"{written['abs_rel']:.4f}"
    assert rows["blind"][2] == f"{written['blind']['abs_rel']:.4f}"


@pytest.mark.parametrize(
    ("disparities", "flags", "message"),
    [
        (np.ones((3, 4, 4)), (), "The split has 2 frames"),
        (np.full((2, 4, 4), np.nan), (), "is not inverse depth"),
        (np.array([{}, {}]), (), "Cannot read"),  # a pickle
        (np.ones((2, 4, 4)), ("--max-depth", "-1"), "--max-depth must be"),
        (np.ones((2, 4, 4)), ("--max-depth", "0.1"), "No frame has a label"),
        (np.ones((2, 4, 4)), ("--split", "tset"), "There is no split 'tset'"),
        (np.ones((2, 4, 4)), ("a-model",), "not both"),
        (np.ones((2, 4, 4)), ("--data", "synthetic"), "--data is given twice"),
    ],
)
def test_bad_input_is_explained(score, disparities, flags, message):
    assert message in score(disparities, *flags, status=1)
