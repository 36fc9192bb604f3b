"""The model object, as a researcher uses it."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import TINY, tiny_words
from PIL import Image
from tiny_recipe import frame

import jaxdepth
from jaxdepth.formats.images import resize_image

IMAGE = resize_image(frame("val", 0).image, (45, 83))


@pytest.fixture(scope="module")
def model(tiny_run):
    jaxdepth.recipe(TINY)
    return jaxdepth.load(tiny_run)


@pytest.mark.parametrize("size", [(64, 64), (45, 83), (130, 97)])
def test_apply_is_predict_at_any_size_under_jit_and_vmap(model, size):
    images = np.stack([resize_image(frame("val", n).image, size) for n in range(2)])
    found = jax.jit(model.apply)(model.params, images / np.float32(255))
    np.testing.assert_allclose(found, model.predict(images), rtol=5e-3)  # `predict` rounds
    mapped = jax.jit(jax.vmap(model.apply, (None, 0)))(model.params, images / np.float32(255))
    np.testing.assert_allclose(mapped, found, rtol=1e-4)


def test_gradients_reach_the_weights_and_the_image(model):
    mean = jax.jit(lambda params, image: model.apply(params, image).mean())
    params, image, name = model.params, IMAGE[None] / np.float32(255), "decoder.head.bias"
    slopes, pixels = jax.grad(mean, (0, 1))(params, image)
    assert slopes.keys() == params.keys() and not any("var" in name for name in params)
    moved = mean(params | {name: params[name] + 0.01}, image) - mean(params, image)
    assert float(slopes[name][0]) == pytest.approx(float(moved) / 0.01, rel=0.01)
    brighter = mean(params, image + 0.002) - mean(params, image - 0.002)
    assert float(pixels.sum()) == pytest.approx(float(brighter) / 0.004, rel=0.05)


def test_predict_takes_an_image_a_batch_a_path_and_a_list(model, tmp_path):
    Image.fromarray(IMAGE).save(file := tmp_path / "a.png")
    alone = model.predict(IMAGE)
    for found in (*model.predict(np.stack([IMAGE] * 5)), *model.predict([file, str(file), IMAGE])):
        np.testing.assert_allclose(found, alone, rtol=1e-4)
    with pytest.raises(jaxdepth.InputError, match="floats in"):
        model.apply(model.params, IMAGE)


def test_other_params_make_another_model_that_saves_and_scores(cli, model, tmp_path):
    before, name = model.predict(IMAGE), "decoder.head.bias"
    tuned = model.with_params({name: model.params[name] + 1})
    np.testing.assert_allclose(tuned.predict(IMAGE), before + 3, rtol=1e-4)
    np.testing.assert_array_equal(model.predict(IMAGE), before)
    file, data = tuned.save(tmp_path / "tuned.safetensors"), f"made:{tmp_path}"
    cli("evaluate", file, "--data", data, "--split", "val", "--json", tmp_path / "s.json")
    written = json.loads((tmp_path / "s.json").read_text())
    assert jaxdepth.evaluate(file, data, "val") == written
    assert jaxdepth.evaluate(tuned, data, "val") | {"model": str(file)} == written


@pytest.mark.parametrize(("kind", "align"), [("scale", "median"), ("affine", "affine")])
def test_the_kind_of_depth_is_saved_and_picks_the_alignment(model, tmp_path, kind, align):
    loaded = jaxdepth.load(model.with_params({}, kind=kind).save(tmp_path))
    assert loaded.kind == kind and not loaded.metric
    assert jaxdepth.evaluate(loaded, f"made:{tmp_path}", "val")["protocol"]["align"] == align


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"decoder.head.bais": jnp.zeros(1)}, "extra tensor 'decoder.head.bais'"),
        ({"decoder.head.bias": jnp.zeros(2)}, r"'decoder.head.bias' .* has shape \(2,\)"),
    ],
)
def test_a_wrong_parameter_is_named(model, params, message):
    with pytest.raises(jaxdepth.InputError, match=message):
        model.with_params(params)


def test_build_is_where_training_starts_and_a_state_becomes_a_model_that_outlives_it(tmp_path):
    config = jaxdepth.recipe(TINY)
    step, state, frozen, batches, constants = made = jaxdepth.experiment(config, f"made:{tmp_path}")
    start, step = made.model(state), jax.jit(step, donate_argnums=0)
    state, _, _ = step(state, frozen, next(batches), constants)
    np.testing.assert_array_equal(start.predict(IMAGE), jaxdepth.build(config).predict(IMAGE))
    arrays = made.model(state).network().encoder.norm
    np.testing.assert_array_equal(arrays.var[...], state.stats["depth.encoder.norm.var"])
    assert made.model(state).metric


def test_train_returns_its_model_also_when_it_had_finished(model, tiny_run, tmp_path):
    config, data = jaxdepth.recipe(TINY), tiny_words(tmp_path)[3]
    finished = jaxdepth.train(config, data, tiny_run)
    np.testing.assert_array_equal(finished.predict(IMAGE), model.predict(IMAGE))
    config.steps = 1
    fresh = jaxdepth.train(config, data, tmp_path / "run")
    np.testing.assert_array_equal(
        fresh.predict(IMAGE), jaxdepth.load(tmp_path / "run").predict(IMAGE)
    )


@pytest.mark.parametrize("change", ["start_parts=encoder", "decoder.name=light"])
def test_start_from_can_take_the_encoder_alone_and_says_so(model, tiny_run, capsys, change):
    built = jaxdepth.build(jaxdepth.recipe(TINY, [f"start_from={tiny_run}", change])).params
    assert "Took the encoder alone" in capsys.readouterr().err
    fresh = jaxdepth.build(jaxdepth.recipe(TINY, [change])).params
    for name, value in built.items():
        np.testing.assert_array_equal(value, (model.params if "encoder." in name else fresh)[name])
