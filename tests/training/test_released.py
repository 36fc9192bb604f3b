"""Each recipe still gives the numbers that format version 1's release gave, on a tiny input."""

import copy
import json

import jax
import numpy as np
import pytest
from commands import RANDOM
from stored_runs import ARCHIVES, IMAGE

import jaxdepth
from jaxdepth.training.config.revisions import as_begun
from jaxdepth.training.starting import prepared

pytestmark = pytest.mark.slow

PINS = json.loads((ARCHIVES / "recipes_1.json").read_text())
SMALL = (*RANDOM, "height=64", "width=64", "batch_size=2", "dtype=float32", "steps=10")
DISTANCES = {"camera_height": np.full(2, 1.5, "f4"), "travel": np.full((2, 2), 0.5, "f4")}
STEPPED = ("fast", "regression_dinov2")  # the others' gradients take minutes to compile


def as_released(name):
    """The first release's settings, where the recipe has others now."""
    if name != "robust":
        return ["data.tracker=numpy"]
    retinex = "loss.illumination=0.1 loss.reconstruction=0.1 loss.orthogonality=0.001"
    unused = "loss.clean_features=0 loss.clean_depth=0 augment.distort=0 encoder.lora=0"
    others = "steps=400 height=96 width=320 loss.distillation=0.001 augment.degrade=0.75"
    return f"{retinex} {unused} {others} augment.adapters_only=false".split()


def test_a_robust_run_of_the_first_release_resumes_with_its_own_settings():
    stored = jaxdepth.recipe("robust", as_released("robust")).to_dict()
    older = copy.deepcopy(stored)
    del older["augment"]["adapters_only"], older["loss"]["clean_depth"]
    assert as_begun(jaxdepth.recipe("robust"), {"settings": older}).to_dict() == stored
    assert as_begun(jaxdepth.recipe("robust", ["steps=900"]), {"settings": older}).steps == 900
    changed = jaxdepth.recipe("fast", ["augment.distort=0.5"])
    assert as_begun(changed, {"settings": older}).augment.distort == 0.5


@pytest.mark.parametrize("change", ["encoder.name=resnet18", "encoder.lora=0"])
def test_robust_still_takes_an_encoder_without_adapters(change):
    with pytest.warns(UserWarning, match="the whole network sees the degraded frames"):
        encoder = prepared(jaxdepth.recipe("robust", [*SMALL, change])).network.encoder
    assert encoder.learns and not encoder.fixed_weights


@pytest.mark.parametrize("name", PINS)
def test_the_first_losses_and_a_prediction(name):
    config = jaxdepth.recipe(name, [*as_released(name), *SMALL])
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
