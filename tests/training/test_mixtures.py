"""Several sources in one run."""

import pickle

import numpy as np
import pytest
from commands import TINY, logged
from fake_video import walk, write_video

import jaxdepth
from jaxdepth.data.mixture import batch_shares
from jaxdepth.data.specs import split_weight
from jaxdepth.training.config.schema import typed
from jaxdepth.training.plan import plan_data

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("weights", "size", "accumulate", "shares"),
    [
        ([1, 3], 4, 1, [1, 3]),
        ([1, 1000], 8, 2, [2, 6]),
        ([1, 1, 1], 4, 1, [2, 1, 1]),
        ([1, 2], 256, 1, [88, 168]),
        ([1e308, 1e308], 12, 3, [6, 6]),
        ([7], 5, 1, [5]),
    ],
)
def test_shares_follow_the_weights_and_leave_no_source_out(weights, size, accumulate, shares):
    assert batch_shares(weights, size, accumulate) == shares


def test_the_weight_may_stand_among_the_options_and_a_path_may_hold_the_word(tmp_path):
    assert split_weight("rgbd:a,weight=2,unit=mm") == ("rgbd:a,unit=mm", 2)
    assert split_weight("synthetic,weight=0.5") == ("synthetic", 0.5)
    (folder := tmp_path / "a,weight=2").mkdir()
    assert split_weight(f"rgbd:{folder}") == (f"rgbd:{folder}", 1)


@pytest.mark.parametrize(
    ("recipe", "overrides", "data", "message"),
    [
        ("fast", [], ["synthetic", "MADE"], "made:.* single images.* loss.labels=1"),
        ("fast", ["loss.photometric=0"], ["synthetic"], "No term would learn from synthetic"),
        ("fast", ["loss.labels=1"], ["MADE"], "photometric needs. made:.* single images"),
        ("fast", ["loss.labels=1"], ["CLIP"], "has no depth labels"),
        ("regression", [], ["synthetic", "CLIP"], "is video, which has no depth labels"),
        ("fast", ["batch_size=1"], ["synthetic"] * 2, "batch_size of at least 2"),
        ("fast", [], ["synthetic,weight=0"], "weight"),
        ("fast", [], ["synthetic,weight=1,weight=2"], "given twice"),
    ],
)
def test_no_source_and_no_term_is_idle_in_silence(tmp_path, recipe, overrides, data, message):
    jaxdepth.recipe(TINY)
    specs = {"MADE": f"made:{tmp_path}", "CLIP": str(write_video(tmp_path / "a.mp4", walk()))}
    with pytest.raises(jaxdepth.InputError, match=message):
        plan_data(typed(jaxdepth.recipe(recipe, overrides)), [specs.get(s, s) for s in data])


def test_a_source_with_video_and_labels_gives_both_and_survives_pickling():
    overrides = ["loss.labels=1", "height=128", "width=384", "data.holdout=500"]
    (source,) = plan_data(typed(jaxdepth.recipe("fast", overrides)), "synthetic").sources
    example, frame = source.examples[5], source.dataset.labelled("train")[5]
    assert len(source.examples) == 12 and source.fields == example.keys()
    np.testing.assert_array_equal(example["frames"][1], frame.image)
    np.testing.assert_array_equal(example["depth"], np.where(frame.depth < 80, frame.depth, 0))
    np.testing.assert_equal(pickle.loads(pickle.dumps(source)).examples[5], example)


def test_each_source_is_validated_and_a_resume_knows_the_mixture(cli, tmp_path):
    words = ("train", TINY, "--workdir", tmp_path / "run", "data.val_frames=3", "--data")
    words += (f"made:{tmp_path}",)
    printed = cli(*words, "--data", "synthetic,weight=3", "steps=2")
    assert "Source 2, synthetic: 512 examples, 3 in each batch, for osl_l1." in printed
    last = logged(tmp_path / "run")[-1]
    each = [last[f"val_source{n}_abs_rel"] for n in (1, 2)]
    assert last["val_abs_rel"] == pytest.approx(np.mean(each))
    alone = jaxdepth.evaluate(tmp_path / "run", f"made:{tmp_path}", "val")
    assert each[0] == pytest.approx(alone["abs_rel"], rel=1e-4) != each[1]
    assert "in source 1, its weight gave 1" in cli(*words, "--data", "synthetic", status=1)
    assert " and synthetic and is now" in cli(*words, status=1)
