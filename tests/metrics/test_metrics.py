"""The scores of depth, against values worked out apart from the code."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdepth import metrics


def test_scores_of_three_pixels_by_hand():
    prediction, target = jnp.array([[2.0, 3, 10, np.nan]]), jnp.array([[2.0, 4, 5, np.nan]])
    scores = jax.jit(metrics.depth_metrics)(prediction, target, target > 0)
    expected = {
        "abs_rel": (1 / 4 + 1) / 3,
        "sq_rel": (1 / 4 + 5) / 3,
        "rmse": (26 / 3) ** 0.5,
        "rmse_log": np.hypot(np.log(3 / 4), np.log(2)) / 3**0.5,
        "rmse_log1p": np.hypot(np.log(4 / 5), np.log(11 / 6)) / 3**0.5,
        "log10": np.log10(4 / 3 * 2) / 3,
        "delta1": 1 / 3,
        "delta2": 2 / 3,
        "delta3": 2 / 3,
    }
    assert {name: float(value) for name, value in scores.items()} == pytest.approx(expected)


def test_median_scale_is_numpys_for_odd_and_even_counts():
    prediction, target = np.random.default_rng(0).uniform(1, 9, (2, 4, 3, 5)).astype(np.float32)
    mask = np.arange(15).reshape(3, 5) < np.array([1, 6, 7, 0])[:, None, None]
    actual = jax.jit(metrics.median_scale)(prediction, target, mask)
    expected = [np.median(target[n][mask[n]]) / np.median(prediction[n][mask[n]]) for n in range(3)]
    np.testing.assert_allclose(actual, [*expected, 1], rtol=1e-6)


@pytest.mark.parametrize("mask", [[True, False], [False, False]])
def test_gradients_are_finite_for_a_perfect_prediction_with_nan_under_the_mask(mask):
    depth = jnp.array([[2.0, np.nan]])
    gradient = jax.grad(lambda x: sum(metrics.depth_metrics(x, depth, jnp.array([mask])).values()))
    assert np.isfinite(jax.jit(gradient)(depth)).all()
