import json

import numpy as np
import pytest
from fake_kitti import DRIVE, view

from jaxdepth.data.samples import Labelled, Samples, Scoring
from jaxdepth.evaluation.evaluator import evaluate, score_frame

SCORES = "abs_rel sq_rel rmse rmse_log rmse_log1p log10 delta1 delta2 delta3 count"


@pytest.fixture
def score(cli, clean_kitti, tmp_path):
    def call(disparities, *flags, root=clean_kitti, status=0):
        np.save(tmp_path / "d.npy", disparities)
        words = ("--disparities", tmp_path / "d.npy", "--data", f"kitti:{root}", *flags)
        printed = cli("evaluate", *words, "--json", tmp_path / "s.json", status=status)
        return printed if status else json.loads((tmp_path / "s.json").read_text())

    return call


def true_disparities(*numbers):
    return np.stack([np.roll(1 / view(n)[1], (-1, -1), (0, 1)) for n in numbers])


def test_the_reference_ramp_gets_the_reference_scores(score, real_data):
    ramp = np.maximum((np.arange(192, dtype=np.float32) + 0.5) / 192 - 0.35, 0.02)
    found = score(np.broadcast_to(ramp[:, None], (38, 192, 640)), root=real_data / "kitti")
    expected = json.loads((real_data / "kitti/reference.json").read_text())["ramp"]["scores"]
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert found["count"] == 38


def test_true_depth_is_perfect_at_any_scale_unless_alignment_is_off(score):
    found = score(true_disparities(0, 7) * 2)
    assert set(SCORES.split()) <= set(found)
    assert found["abs_rel"] < 1e-5 and found["blind"]["abs_rel"] > 0.02
    assert score(true_disparities(0, 7) * 2, "--align", "none")["abs_rel"] == pytest.approx(0.5)


def test_a_split_may_be_a_file(score, tmp_path):
    (tmp_path / "mine.txt").write_text(f"{DRIVE} 3 l")
    found = score(true_disparities(3)[:, None], "--split", tmp_path / "mine.txt")
    assert found["count"] == 1 and found["abs_rel"] < 1e-5


def test_the_cap_drops_far_labels_and_clips_far_predictions():
    label, depth = np.array([[5.0, 8, 20, 0]]), np.array([[5.0, 50, 1, 1]])
    scores = score_frame(1 / depth, label, Scoring(max_depth=10, align="none"))
    assert scores["abs_rel"] == pytest.approx((0 + 2 / 8) / 2)


def test_each_image_counts_once_however_many_labels_it_has():
    labels = np.array([[[2.0, 2, 2]], [[4, 0, 0]], [[0, 0, 0]]])
    frames = Samples(["full", "sparse", "empty"], lambda n: Labelled(None, labels[n]))
    result = evaluate(lambda xs: (np.full((1, 1), 0.5) for _ in xs), frames, Scoring(80, "none"))
    assert (result.scores["abs_rel"], result.count, result.skipped) == (0.25, 2, ["empty"])


@pytest.mark.parametrize(
    ("disparities", "flags", "message"),
    [
        (np.ones((3, 4, 4)), (), "The split has 2 frames"),
        (np.full((2, 4, 4), np.nan), (), "is not inverse depth"),
        (np.array([{}, {}]), (), "Cannot read"),  # a pickle
        (np.ones((2, 4, 4)), ("--max-depth", "-1"), "--max-depth must be"),
        (np.ones((2, 4, 4)), ("--max-depth", "0.1"), "No frame has a label"),
        (np.ones((2, 4, 4)), ("--split", "tset"), "There is no split 'tset'"),
    ],
)
def test_bad_input_is_explained(score, disparities, flags, message):
    assert message in score(disparities, *flags, status=1)
