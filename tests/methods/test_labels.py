"""Supervised training."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from commands import SUPERVISED, TINY, logged

import jaxdepth
from jaxdepth.data.pipeline import batches
from jaxdepth.methods.terms.labels import add_noise
from jaxdepth.training.resolve import resolve
from jaxdepth.training.trainer import Trainer


@pytest.mark.parametrize(("e", "k"), [(0.5, 1), (1, 10)])
def test_label_noise_has_the_papers_spread_and_keeps_the_median_and_the_holes(e, k):
    depth = jnp.full((2, 200, 200), 6.0).at[:, 0].set(0)
    noisy = np.asarray(add_noise(depth, jax.random.split(jax.random.key(0)), e, k))
    assert not noisy[:, 0].any() and noisy[:, 1:].min() >= np.float32(0.01)
    assert abs(np.corrcoef(noisy[:, 1:].reshape(2, -1))[0, 1]) < 0.02
    deviation = k * (0.36 + e)
    quantiles = np.quantile(noisy[:, 1:], [0.5, scipy.stats.norm.cdf(1)])
    np.testing.assert_allclose(quantiles, [6, 6 + deviation], atol=0.02 * deviation)
    np.testing.assert_array_equal(
        add_noise(depth, jax.random.split(jax.random.key(0)), 0, k), depth
    )


def first_loss(*settings, change=lambda batch: batch):
    settings = ("encoder.frozen=true", "decoder.normalise=false", "batch_size=2", *settings)
    plan = resolve(jaxdepth.recipe(TINY, settings), "synthetic,count=8")
    batch = next(batches(plan.sources[0], batch_size=2, seed=0, start=0, threads=1))
    trainer = Trainer(plan, jax.devices("cpu")[:1])
    return float(trainer.advance((change(batch),))[0]["loss"]), trainer


@pytest.mark.slow
def test_constants_and_noise_reach_the_loss_without_a_new_compile():
    plain, trainer = first_loss("loss.epsilon=0")
    assert first_loss("loss.epsilon=1")[0] < plain < first_loss("noise.e=1")[0]
    loss, other = first_loss("loss.relative=100", "learning_rate=1", "steps=5", "seed=1")
    assert loss == 0
    assert other.jitted_step is trainer.jitted_step and other.jitted_step._cache_size() == 1


@pytest.mark.slow
def test_an_image_without_labels_is_left_out_of_the_mean():
    def only(kept):
        return lambda batch: batch | {"depth": batch["depth"] * np.float32(kept)[:, None, None]}

    both, first, second = (first_loss(change=only(kept))[0] for kept in ([1, 1], [1, 0], [0, 1]))
    assert both == pytest.approx((first + second) / 2, rel=1e-5)
    loss, trainer = first_loss(change=only([0, 0]))
    assert loss == 0 and all(np.isfinite(p).all() for p in trainer.state.params.values())


@pytest.mark.slow
def test_it_learns_metres_and_is_scored_without_alignment(cli, tmp_path):
    settings = (*SUPERVISED, "steps=60", "learning_rate=3e-3", "decoder.initial_depth=3")
    cli("train", "regression", "--data", "synthetic", "--workdir", tmp_path, *settings)
    cli("evaluate", tmp_path, "--data", "synthetic", "--json", tmp_path / "s")
    scores = json.loads((tmp_path / "s").read_text())
    assert scores["abs_rel"] < 0.4 and scores["protocol"]["align"] == "none"
    assert logged(tmp_path)[-1]["osl_l1"] == logged(tmp_path)[-1]["loss"]
    model = jaxdepth.load(tmp_path)
    frame = jaxdepth.examples("synthetic", "test")[0]
    assert model.metric
    assert np.median(model.predict(frame.image) / frame["depth"]) == pytest.approx(1, abs=0.25)
