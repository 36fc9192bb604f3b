"""Each recipe still gives the numbers that format version 1's release gave, on a tiny input."""

import json

import jax
import numpy as np
import pytest
from commands import RANDOM
from stored_runs import ARCHIVES, IMAGE

import jaxdepth

pytestmark = pytest.mark.slow

PINS = json.loads((ARCHIVES / "recipes_1.json").read_text())
SMALL = (*RANDOM, "height=64", "width=64", "batch_size=2", "dtype=float32", "steps=10")
DISTANCES = {"camera_height": np.full(2, 1.5, "f4"), "travel": np.full((2, 2), 0.5, "f4")}
STEPPED = ("fast", "regression_dinov2")  # the others' gradients take minutes to compile


@pytest.mark.parametrize("name", PINS)
def test_the_first_losses_and_a_prediction(name):
    config = jaxdepth.recipe(name, [*SMALL, "data.tracker=numpy"])  # the first release's
    pins, experiment = PINS[name], jaxdepth.experiment(config, "synthetic")
    step, state, frozen, batches, constants = experiment

    def depth():
        return experiment.model(state).predict(IMAGE)[::13, ::19].ravel()

    @jax.jit
    def terms(state, frozen, parts):
        rest = (parts, step.objective.counts(parts), state.step, constants)
        return step._loss(state.params, state.stats, frozen, *rest)[1][1]

    np.testing.assert_allclose(depth(), pins["first_depth"], rtol=1e-4)
    if name not in STEPPED:
        found = terms(state, frozen, (next(batches) | (DISTANCES if name == "video" else {}),))
        expected = pins["steps"][0]
        assert found.keys() == expected.keys() - {"learning_rate", "gradient_norm"}
        assert found == pytest.approx({key: expected[key] for key in found}, rel=5e-4)
        return
    for expected in pins["steps"]:
        state, found, _ = jax.jit(step)(state, frozen, next(batches), constants)
        assert found.pop("gradient_norm") == pytest.approx(expected["gradient_norm"], rel=0.05)
        assert found == pytest.approx({key: expected[key] for key in found}, rel=3e-3)
    np.testing.assert_allclose(depth(), pins["depth"], rtol=2e-3)
