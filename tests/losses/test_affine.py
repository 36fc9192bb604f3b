"""The losses that ignore scale and shift, against formulas for one image in float64."""

import jax
import numpy as np
import pytest

from jaxdepth import losses

RNG = np.random.default_rng(0)
PREDICTION, TARGET = RNG.uniform(1, 9, (2, 17, 22)).astype(np.float32)
MASK = RNG.random(TARGET.shape) < 0.8


def residual():
    def normalised(depth):
        inverse = 1 / depth.astype(float)
        centred = inverse - np.quantile(inverse[MASK], 0.5, method="inverted_cdf")
        return centred / np.abs(centred[MASK]).mean()

    return np.where(MASK, normalised(PREDICTION) - normalised(TARGET), np.nan)


@pytest.mark.parametrize("fraction", [0.0, 0.1])
def test_ssi(fraction):
    sizes = np.sort(np.abs(residual()[MASK]))
    expected = sizes[: int(np.ceil((1 - fraction) * len(sizes)))].mean()
    actual = jax.jit(losses.ssi)(
        PREDICTION, np.where(MASK, TARGET, np.nan), MASK, fraction=fraction
    )
    assert float(actual) == pytest.approx(expected, rel=1e-4)


def test_gradient_matching():
    maps = [residual()[::step, ::step] for step in (1, 2, 4, 8)]
    expected = sum(
        np.nansum(np.abs(np.diff(r, axis=axis))) / np.isfinite(r).sum()
        for r in maps
        for axis in (0, 1)
    )
    actual = jax.jit(losses.gradient_matching)(PREDICTION, TARGET, MASK)
    assert float(actual) == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [losses.ssi, losses.gradient_matching])
def test_neither_value_nor_gradient_sees_scale_and_shift_and_no_input_gives_nan(loss):
    def moved(scale, shift, mask):
        return loss(1 / (scale / PREDICTION + shift), TARGET, mask)

    measure = jax.jit(jax.value_and_grad(moved, (0, 1)))
    value, slopes = measure(3.0, 0.5, MASK)
    assert float(value) == pytest.approx(float(jax.jit(loss)(PREDICTION, TARGET, MASK)), rel=1e-4)
    np.testing.assert_allclose(slopes, 0, atol=1e-4)
    assert measure(1.0, 0.0, MASK & False)[0] == 0
    flat_and_empty = [measure(0.0, 1.0, MASK), measure(1.0, 0.0, MASK & False)]
    assert np.isfinite(jax.tree.leaves(flat_and_empty)).all()
