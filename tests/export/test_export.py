"""Exports, run by a process that cannot import jaxdepth."""

import functools
import json
import subprocess
import sys

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from commands import ROOT
from fake_video import shot
from flax import nnx
from stored_runs import pattern

import jaxdepth
from jaxdepth.inference.export import exporting, onnx_rules
from jaxdepth.inference.export.onnx_writer import to_onnx
from jaxdepth.models.arrays import arrays_of
from jaxdepth.models.depth import DepthNetwork
from jaxdepth.storage.model_file import write_model
from jaxdepth.storage.models import find_model, read_all
from jaxdepth.training.config.schema import typed

pytestmark = pytest.mark.slow

# The size that `export` itself checks, so that its compiled program serves again.
IMAGES = np.pad(shot(0)[0], ((0, 7), (0, 0), (0, 0)))[None, :, :99]
STRANGER = """
import sys
sys.modules.update(jaxdepth=None, flax=None)
import jax, numpy as np, onnxruntime
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
image = np.load("image.npy")
np.save("onnx.npy", onnxruntime.InferenceSession("model.onnx").run(["depth"], {"image": image})[0])
with open("model.stablehlo", "rb") as file:
    np.save("stablehlo.npy", jax.export.deserialize(bytearray(file.read())).call(image))
"""


def made_up(recipe, file, *settings):
    config = jaxdepth.recipe(recipe, ["height=64", "width=64", *settings])
    network = nnx.eval_shape(
        lambda: DepthNetwork(typed(config).network.without_download(), nnx.Rngs(0))
    )
    arrays = {f"depth.{k}": pattern("params", k, v.shape) for k, v in arrays_of(network).items()}
    if recipe == "monovit":  # at full strength its outputs saturate, and one grey level flips them
        arrays = {k: v * np.float32(0.7 if k.endswith("kernel") else 1) for k, v in arrays.items()}
    record = {"format_version": 1, "settings": config.to_dict(), "metric": recipe == "regression"}
    return write_model(file, record, arrays)


@pytest.mark.parametrize(
    "recipe",
    [
        ("monodepth2",),
        ("monovit", "encoder.name=mpvit_tiny"),
        ("regression", "decoder.output=log"),
        ("video", "decoder.ground=0.9"),
    ],
    ids=lambda words: words[0],
)
def test_a_stranger_gets_the_depth_that_predict_gives(cli, tmp_path, monkeypatch, recipe):
    monkeypatch.setattr(exporting, "load", functools.cache(jaxdepth.load))
    model = made_up(recipe[0], tmp_path / "source.safetensors", *recipe[1:])
    for kind in ("onnx", "stablehlo"):
        assert "its depth is within" in cli("export", model, "--format", kind, "--out", tmp_path)
    np.save(tmp_path / "image.npy", IMAGES / np.float32(255))
    cache = jax.config.jax_compilation_cache_dir
    subprocess.run([sys.executable, "-c", STRANGER, cache], cwd=tmp_path, check=True)
    expected = exporting.load(model).predict(IMAGES[0])
    assert np.std(expected) > 0.01 * np.mean(expected)
    for kind in ("onnx", "stablehlo"):
        np.testing.assert_allclose(np.load(tmp_path / f"{kind}.npy"), expected[None], rtol=1e-3)
    onnx.checker.check_model(graph := onnx.load(tmp_path / "model.onnx"))
    assert json.loads(graph.metadata_props[0].value)["metric"] == (recipe[0] == "regression")


@pytest.fixture
def tiny(tiny_run):
    encoder = ROOT / "examples/custom_encoder.py"
    return ("export", tiny_run, "--extend", encoder)


def test_safetensors_loads_back_exactly(cli, tiny, tiny_run, tmp_path):
    cli(*tiny, "--format", "safetensors", "--out", file := tmp_path / "new/my model.safetensors")
    np.testing.assert_equal(read_all(file), read_all(find_model(tiny_run)))
    loaded, original = jaxdepth.load(file), jaxdepth.load(tiny_run)
    np.testing.assert_array_equal(loaded.predict(IMAGES[0]), original.predict(IMAGES[0]))
    assert loaded.metric
    words = ("--format", "onnx", "--out", file)
    assert "the model itself" in cli("export", file, *words, status=1)


def test_a_wrong_export_is_caught_and_replaces_nothing(cli, tiny, tmp_path, monkeypatch):
    (file := tmp_path / "model.onnx").write_text("the last good one")
    words = (*tiny, "--format", "onnx", "--out", file)
    monkeypatch.setitem(onnx_rules.RULES, "logistic", onnx_rules.RULES["tanh"])
    assert "differs from the model" in cli(*words, status=1)
    monkeypatch.delitem(onnx_rules.RULES, "logistic")
    assert "`logistic`, which has no ONNX form" in cli(*words, status=1)
    assert list(tmp_path.iterdir()) == [file] and file.read_text() == "the last good one"


def test_operations_that_only_a_users_encoder_has():
    def function(x):
        x = nnx.avg_pool(jax.nn.gelu(x, approximate=False), (3, 3), padding="SAME")
        a, b, c = jax.numpy.split(jax.nn.softplus(x), 3, axis=-1)
        return (jax.numpy.square(a) * jax.numpy.cos(b) + jax.numpy.sign(c - 0.9))[..., 0]

    image = np.random.default_rng(0).random((2, 5, 6, 3), np.float32)
    (found,) = onnxruntime.InferenceSession(to_onnx(function, {})).run(None, {"image": image})
    np.testing.assert_allclose(found, function(image), atol=1e-5)
