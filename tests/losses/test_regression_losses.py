"""The twelve losses against formulas written for one image's valid pixels, in float64."""

import functools
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdepth import losses
from jaxdepth.losses.regression import TWELVE
from jaxdepth.methods.terms.labels import SEARCH_RANGES


def piecewise(inside, outside):
    def formula(p, y, c):
        t = c * np.abs(p - y).max()
        return np.mean([(inside if a <= t else outside)(a, t) for a in np.abs(p - y)])

    return formula


def barron(p, y, alpha, c):
    x = ((p - y) / c) ** 2
    if alpha in (0, 2):
        return np.mean(x / 2 if alpha else np.log(x / 2 + 1))
    return np.mean(abs(alpha - 2) / alpha * ((x / abs(alpha - 2) + 1) ** (alpha / 2) - 1))


def trimmed(p, y, fraction):
    return np.mean(sorted(np.abs(p - y))[: math.floor((1 - Fraction(str(fraction))) * len(p))])


def superset(p, y, epsilon, relative=0, power=1):
    """The definition: the least loss over the interval, actual by trying its points."""
    labels = y + np.linspace(-1, 1, 20_001)[:, None] * (epsilon + relative * y)
    return np.mean(np.min(np.abs(p - labels) ** power, axis=0))


def fuzzy_superset(p, y, epsilon, delta, relative=0):
    """The definition: the integral of that loss over the trapezoid's cuts."""
    levels = (np.arange(100) + 0.5) / 100
    return np.mean([superset(p, y, epsilon + (1 - level) * delta, relative) for level in levels])


FORMULAS = {
    "l1": lambda p, y: np.mean(np.abs(p - y)),
    "l2": lambda p, y: np.mean((p - y) ** 2),
    "huber": piecewise(lambda a, t: (a**2 + t**2) / (2 * t), lambda a, t: a),
    "berhu": piecewise(lambda a, t: a, lambda a, t: (a**2 + t**2) / (2 * t)),
    "ruber": piecewise(lambda a, t: a, lambda a, t: math.sqrt(2 * t * a - t**2)),
    "barron": barron,
    "trimmed": trimmed,
    "scaled_si": lambda p, y, alpha, lam: (
        alpha * math.sqrt(np.mean(np.log(p / y) ** 2) - lam * np.mean(np.log(p / y)) ** 2)
    ),
    "weighted_l2": lambda p, y: np.mean((p - y) ** 2 / (0.0012 + 0.0019 * (y - 0.4) ** 2) ** 2),
    "osl_l1": superset,
    "osl_l2": functools.partial(superset, power=2),
    "fosl_l1": fuzzy_superset,
}
CASES = [
    *((name, {}) for name in ("l1", "l2", "weighted_l2")),
    *((name, {"c": c}) for name in ("huber", "berhu", "ruber") for c in (0.15, 0.8)),
    *(("barron", {"alpha": a, "c": 0.7}) for a in (-2, 0, 1e-5, 0.6, 1.9999, 2, 3)),
    ("barron", {"alpha": 1, "c": 500}),
    *(("trimmed", {"fraction": f}) for f in (0, 0.1, 0.3, 0.55, 0.9)),
    *(("scaled_si", {"alpha": 7, "lam": lam}) for lam in (0.3, 1)),
    *((n, {"epsilon": 0.4, "relative": r}) for n in ("osl_l1", "osl_l2") for r in (0, 0.1)),
    *(("fosl_l1", {"epsilon": 0.2, "delta": d, "relative": 0.05}) for d in (0, 1.5)),
]


def images(seed=0):
    """Three images with 30, 20 and 10 valid pixels, and garbage under the mask."""
    rng = np.random.default_rng(seed)
    prediction, target = rng.uniform(0.5, 6, (2, 3, 5, 6)).astype(np.float32)
    mask = np.stack([rng.permutation(30).reshape(5, 6) < count for count in (30, 20, 10)])
    for depth in (prediction, target):
        depth[~mask] = rng.choice([np.nan, np.inf, -np.inf, 0, -1], 30)
    return prediction, target, mask


@pytest.mark.parametrize(("name", "constants"), CASES)
def test_value(name, constants):
    actual = jax.jit(getattr(losses, name))(*images(), **constants)
    expected = [
        FORMULAS[name](p[m].astype(float), y[m].astype(float), **constants)
        for p, y, m in zip(*images(), strict=True)
    ]
    np.testing.assert_allclose(actual, expected, rtol=2e-4 if "osl" in name else 2e-5)


def test_every_loss_has_a_formula():
    assert len(TWELVE) == 12 and set(TWELVE) == {name for name, _ in CASES}


@pytest.mark.slow
@pytest.mark.parametrize("name", TWELVE)
def test_gradients_are_finite_and_no_masked_pixel_matters(name):
    def total(prediction, target, constants, mask):
        values = TWELVE[name](prediction, target, mask, **constants)
        return values.sum(), values

    differentiate = jax.jit(jax.grad(total, (0, 1, 2), has_aux=True))
    for seed in range(40):
        rng = np.random.default_rng(seed)
        prediction, target, mask = images(seed)
        prediction[1] = target[1]  # a perfect image
        mask[2] &= seed % 2 == 0  # an empty one, half of the time
        prediction[0, 0] = target[0, 0] if seed % 4 else -prediction[0, 0]
        constants = {
            key: rng.choice(
                [low if (name, key) == ("barron", "c") else 0.0, high, rng.uniform(low, high)]
            )
            for key, (low, high) in SEARCH_RANGES.get(name, {}).items()
        }
        gradients, values = differentiate(prediction, target, constants, mask)
        assert all(np.isfinite(x).all() for x in jax.tree.leaves((gradients, values))), constants
        assert not gradients[0][~mask].any() and not gradients[0][1].any()
        assert values[1] < 1e-6 and (mask[2].any() or values[2] == 0)
        cleaned = (np.where(mask, depth, np.float32(7)) for depth in (prediction, target))
        np.testing.assert_array_equal(differentiate(*cleaned, constants, mask)[1], values)


@pytest.mark.slow
@pytest.mark.parametrize("name", TWELVE)
def test_a_broken_prediction_is_not_hidden(name):
    prediction, target, mask = images()
    prediction[0, 2, 2] = np.nan
    values = jax.jit(TWELVE[name])(prediction, target, mask)
    assert np.isnan(values).tolist() == [True, False, False]


def test_the_threshold_has_no_gradient():
    prediction = jnp.array([[2.0, 5.0]])
    ones = jnp.ones((1, 2))
    gradient = jax.jit(jax.grad(losses.berhu))(prediction, ones, ones > 0, c=0.5)
    np.testing.assert_allclose(gradient, [[1 / 2, 4 / 2 / 2]])


def test_constants_can_be_batched():
    loss = functools.partial(losses.osl_l1, *images())
    actual = jax.vmap(lambda epsilon: loss(epsilon=epsilon))(jnp.array([0, 9.0]))
    np.testing.assert_allclose(actual, [losses.l1(*images()), np.zeros(3)], rtol=1e-6)
