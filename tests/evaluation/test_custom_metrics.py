"""Metrics that users add."""

import json
from unittest import mock

import numpy as np
import pytest
from commands import TINY, logged, tiny_words
from made_up_models import made_up_model, small_networks  # noqa: F401

import jaxdepth
from jaxdepth.data.example import Example
from jaxdepth.data.scoring import Scoring
from jaxdepth.data.source import ListedSource
from jaxdepth.evaluation.custom_metrics import METRICS, add_metric

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(0, 256, (3, 64, 64, 3), np.uint8)
LABELS = RNG.uniform(1, 12, (3, 64, 64)).astype(np.float32)
MAX_DEPTH = 10.0
FRAMES = ListedSource(
    ["a", "b", "c"],
    lambda index: Example({"image": IMAGES[index], "depth": LABELS[index]}),
    scoring=Scoring(MAX_DEPTH, "none"),
)


@pytest.fixture(autouse=True)
def no_metric_outlives_its_test():
    with mock.patch.dict(METRICS, clear=True):
        yield


def relative_error(outputs, example):
    """AbsRel, written as a user would."""
    labelled = example["depth"] > 0
    return np.abs(outputs["depth"][labelled] / example["depth"][labelled] - 1).mean()


@pytest.mark.parametrize("align", ["none", "median", "affine"])
def test_a_metric_sees_the_aligned_depth_and_the_scored_labels(align):
    add_metric("relative_error", relative_error)
    add_metric("scored_pixels", lambda outputs, example: np.count_nonzero(example["depth"]))
    result = jaxdepth.evaluate(made_up_model(), FRAMES, align=align)
    assert result["relative_error"] == pytest.approx(result["abs_rel"], rel=1e-4)
    assert result["scored_pixels"] == pytest.approx(np.count_nonzero(LABELS < MAX_DEPTH) / 3)
    assert result["custom_metrics"] == ["relative_error", "scored_pixels"]


def test_a_metric_reads_further_outputs_and_is_left_out_for_a_model_without_them(caplog):
    add_metric("red", lambda outputs, example: outputs["colour"][..., 0].mean())
    result = jaxdepth.evaluate(made_up_model("extras"), FRAMES)
    assert result["red"] == pytest.approx(IMAGES[..., 0].mean() / 255, rel=1e-5)
    assert "red" not in jaxdepth.evaluate(made_up_model(), FRAMES)
    assert caplog.text.count("The metric 'red' is left out") == 1


def test_a_frame_is_left_out_of_the_mean_by_none_or_nan():
    values = iter([None, 4.0, np.nan])
    add_metric("some", lambda outputs, example: next(values))
    assert jaxdepth.evaluate(made_up_model(), FRAMES)["some"] == 4.0


def test_mistakes_are_explained():
    with pytest.raises(jaxdepth.InputError, match="a key of jaxdepth's own results"):
        add_metric("abs_rel", relative_error)
    with pytest.raises(jaxdepth.InputError, match="letters, digits and underscores"):
        add_metric("my error", relative_error)
    add_metric("whole_map", lambda outputs, example: outputs["depth"])
    with pytest.raises(jaxdepth.InputError, match=r"one number .* shape \(64, 64\)"):
        jaxdepth.evaluate(made_up_model(), FRAMES)


@pytest.mark.slow
def test_validation_the_command_and_the_report_show_it(cli, tmp_path):
    jaxdepth.extend.add_metric("relative_error", relative_error)
    cli(*tiny_words(tmp_path, "steps=1"))
    run = tmp_path / "run"
    last = logged(run)[-1]
    assert last["val_relative_error"] == pytest.approx(last["val_abs_rel"], rel=1e-4)

    where = ("--extend", TINY, "--data", f"made:{tmp_path}", "--split", "val")
    printed = cli("evaluate", run, *where, "--json", tmp_path / "s.json")
    written = json.loads((tmp_path / "s.json").read_text())["relative_error"]
    assert written == pytest.approx(last["val_relative_error"], rel=1e-4)
    assert printed.count(f"{written:.4f}") >= 2  # beside AbsRel
    cli("report", run, *where, "--out", tmp_path / "r.html")
    assert "<th>relative_error</th>" in (tmp_path / "r.html").read_text()
