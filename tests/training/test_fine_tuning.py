"""Starting from Depth Anything: a new head, adapters, holding, crops and cached features."""

import json
import shutil

import jax
import numpy as np
import pytest
from commands import TINY, logged
from fake_video import FOV, walk, write_video
from scipy.stats import spearmanr
from stored_runs import ARCHIVES, IMAGE

import jaxdepth
from jaxdepth.data.pipeline import batches
from jaxdepth.data.samples import Samples
from jaxdepth.training.plan import plan_data
from jaxdepth.training.starting import prepared

pytestmark = pytest.mark.slow

START = ARCHIVES / "transformers_1"
SMALL = ("height=56", "width=56", "batch_size=2", "dtype=float32", "log_every=1", "eval_every=0")


@pytest.fixture(scope="module")
def tuned():
    return jaxdepth.build(jaxdepth.recipe("depth_anything", [f"start_from={START}", *SMALL]))


def test_a_stored_folder_predicts_as_it_did():
    expected = json.loads((ARCHIVES / "transformers_1.json").read_text())
    assert np.std(expected) > 0.01 * np.mean(expected)
    np.testing.assert_allclose(jaxdepth.load(START).predict(IMAGE)[::8, ::12], expected, 1e-3)


def test_a_new_metric_head_keeps_the_order_of_depths(tuned):
    before, after = jaxdepth.load(START).predict(IMAGE), tuned.predict(IMAGE)
    assert spearmanr(before.ravel(), after.ravel()).statistic > 0.99
    assert tuned.metric and 1 < np.median(after) < 9


@pytest.mark.parametrize(
    ("overrides", "decoder", "hold"),
    [([], "dpt", 0.02), (["loss.hold=0"], "dpt", 0), (["decoder.name=scaled"], "scaled", None)],
)
def test_the_model_brings_its_network_unless_another_decoder_is_asked_for(overrides, decoder, hold):
    settings = prepared(jaxdepth.recipe("video", [f"start_from={START}", *overrides]))
    assert (settings.network.decoder_name, settings.recipe["loss"]["hold"]) == (decoder, hold)
    assert "width=32" in settings.network.encoder.architecture


def test_video_alone_gives_metres_only_from_a_start_that_has_them(tuned, tmp_path):
    clip = f"{write_video(tmp_path / 'walk.mp4', walk())},fov={FOV}"

    def plan(start, data):
        return plan_data(prepared(jaxdepth.recipe("video", [f"start_from={start}"])), data)

    assert plan(START, clip).kind == "scale"
    inherited = plan(tuned.save(tmp_path), clip)
    assert inherited.kind == "metric" and "only as true as its own" in inherited.describe(1)[-1]
    told = plan(tuned.save(tmp_path), f"{clip},camera_height=1.5")
    assert told.kind == "metric" and "hold_scale" not in told.settings.weighted_terms


def test_adapters_learn_alone_the_hold_holds_and_a_resume_needs_no_start(cli, tmp_path):
    jaxdepth.recipe(TINY)
    start = shutil.copytree(START, tmp_path / "start")

    def train(name, *more):
        where = ("--data", f"made:{tmp_path}", "--workdir", tmp_path / name, f"start_from={start}")
        rates = ("encoder.lora=2", "learning_rate=1e-3", "optimizer.schedule=constant")
        printed = cli(
            "train", "depth_anything", *where, *SMALL, *rates, "optimizer.warmup=0", *more
        )
        return printed, logged(tmp_path / name)

    _, loose = train("loose", "steps=30", "loss.hold=1e-6")
    _, held = train("held", "steps=30", "loss.hold=3")
    assert loose[-1]["scaled_si"] < 0.7 * loose[0]["scaled_si"]
    assert held[-1]["hold"] < 0.5 * loose[-1]["hold"]
    params, first = jaxdepth.load(tmp_path / "loose").params, jaxdepth.load(START).params
    assert params["encoder.lora.qkv_up"].any()
    assert all(np.array_equal(params[k], v) for k, v in first.items() if k.startswith("encoder."))

    train("broken", "steps=4", "loss.hold=3")
    shutil.rmtree(start)
    printed, resumed = train("broken", "steps=8", "loss.hold=3")
    assert "Resuming after step 4" in printed and resumed == held[:8]


def test_a_crop_follows_the_place_in_the_stream_and_takes_its_label_along():
    depth = np.arange(4 * 9, dtype=np.float32).reshape(4, 9)
    examples = Samples(["a"], lambda _: {"image": np.dstack([depth] * 3), "depth": depth})

    def taken(start, count):
        return next(
            batches(examples, batch_size=count, seed=0, start=start, threads=1, crop=(4, 4))
        )

    batch = taken(0, 60)
    assert set(batch["depth"][:, 0, 0]) == set(range(6))
    np.testing.assert_array_equal(batch["image"][..., 1], batch["depth"])
    np.testing.assert_array_equal(taken(50, 10)["depth"], batch["depth"][50:])


def test_cached_features_give_the_same_steps(tmp_path):
    def losses(cache):
        overrides = [
            "encoder.frozen=true",
            "augment.jitter=0",
            "augment.swap=0",
            f"encoder.cache={cache}",
        ]
        config = jaxdepth.recipe(TINY, [*overrides, "data.subset=6"])
        step, state, frozen, stream, constants = jaxdepth.experiment(config, f"made:{tmp_path}")
        for _ in range(4):
            state, scalars, _ = jax.jit(step)(state, frozen, batch := next(stream), constants)
            assert ("features_0" in batch) == cache
            yield float(scalars["loss"])

    assert list(losses(True)) == pytest.approx(list(losses(False)), rel=5e-3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("regression_dinov2 encoder.cache=true", "features that never change"),
        ("fast encoder.name=resnet18 encoder.lora=4", "encoder.lora adapts DINOv2"),
        ("fast keep_shape=true", "keep_shape needs"),
        ("fast height=70 width=70", "must be multiples of 32"),
        ("regression loss.hold=1", "Set start_from"),
    ],
)
def test_what_cannot_work_is_refused(words, message):
    recipe, *overrides = words.split()
    with pytest.raises(jaxdepth.InputError, match=message):
        jaxdepth.experiment(
            jaxdepth.recipe(recipe, [*overrides, "encoder.weights=random"]), "synthetic"
        )
