"""What every format version stored must still open, whole."""

import json
import tarfile

import jax
import numpy as np
import pytest
from commands import TINY, logged
from stored_runs import ARCHIVES, IMAGE, RECIPES, RESUMED, layout_digest, pattern, record, settings

import jaxdepth
from jaxdepth.formats.cameras import Camera
from jaxdepth.formats.lens import pinhole_of
from jaxdepth.storage.formats import FORMAT_VERSION
from jaxdepth.storage.models import model_record
from jaxdepth.training.config.schema import typed
from jaxdepth.training.run_record import resume_step
from jaxdepth.training.trainer import Trainer

pytestmark = pytest.mark.slow


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def runs(request, tmp_path):
    with tarfile.open(ARCHIVES / f"version_{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_stored_run_predicts_as_it_did_and_resumes_with_every_array(runs, recipe):
    workdir, config = runs / recipe, settings(recipe)
    expected = json.loads((workdir / "expected_depth.json").read_text())
    assert np.std(expected) > 0.01 * np.mean(expected)
    np.testing.assert_allclose(jaxdepth.load(workdir).predict(IMAGE)[::8, ::12], expected, 1e-3)

    assert resume_step(workdir, record(config)) == 7
    trainer = Trainer(typed(config), jax.devices()[:1], resuming=True)
    assert trainer.resume(workdir, pytest.fail) == 7
    parts = trainer.state._asdict()
    assert parts.pop("step") == 7
    parts["frozen"] = {k: v for k, v in trainer.frozen.items() if not k.startswith("teacher.")}
    for part, arrays in parts.items():
        for name, array in arrays.items():
            assert np.array_equal(array, pattern(part, name, array.shape)), (part, name)


@pytest.mark.parametrize("name", ["model_1", "video_1"])
def test_a_stored_model_file_predicts_as_it_did(name):
    jaxdepth.recipe(TINY)  # for its encoder
    expected = json.loads((ARCHIVES / f"{name}.json").read_text())
    assert np.std(expected) > 0.01 * np.mean(expected)
    found = jaxdepth.load(ARCHIVES / f"{name}.safetensors").predict(IMAGE)
    np.testing.assert_allclose(found[::8, ::12], expected, 1e-3)


def test_a_stored_camera_reads_as_it_did():
    stored = model_record(ARCHIVES / "video_1.safetensors")["cameras"]["walk.mp4"]
    assert "150.7 px at 192 x 128, a view of 65.0 degrees (given)" in str(Camera.from_json(stored))


def test_a_newer_format_is_refused(runs):
    file = runs / "fast/checkpoints/7/record/metadata"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    with pytest.raises(jaxdepth.InputError, match="Upgrade jaxdepth"):
        jaxdepth.load(runs / "fast")


@pytest.mark.parametrize("name", RESUMED)
def test_a_stored_run_resumes_on_its_own_curve(cli, tmp_path, monkeypatch, name):
    """Each holds the checkpoint of step 4, and the log that its release went on to write."""
    archive, words = RESUMED[name]
    with tarfile.open(ARCHIVES / archive) as opened:
        opened.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    expected = logged(tmp_path / name)
    assert "Resuming after step 4" in cli("train", *words, "--workdir", name)
    assert len(expected) == 8
    for found, line in zip(logged(tmp_path / name), expected, strict=True):
        assert found == pytest.approx(line, rel=5e-3)


def test_a_stored_lens_gives_the_same_pinhole_and_the_same_depth_on_its_own_pixels():
    jaxdepth.recipe(TINY)
    model, expected = (
        jaxdepth.load(ARCHIVES / "lens_1.safetensors"),
        json.loads((ARCHIVES / "lens_1.json").read_text()),
    )
    np.testing.assert_allclose(
        pinhole_of(model.cameras["fisheye"]).matrix, expected["pinhole"], 1e-5
    )
    np.testing.assert_allclose(model.predict(IMAGE)[::4, ::6], expected["depth"], 1e-3)
    assert not np.allclose(model.without_lens().predict(IMAGE)[::4, ::6], expected["depth"], 1e-2)


def test_a_stored_reconstruction_shows_in_a_report(cli, tmp_path):
    cli("report", ARCHIVES / "reconstruction_1", "--out", tmp_path / "r.html")
    assert "Poses are solved" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("recipe", ["hr_depth", "lite_mono", "packnet", "sc_depth", "student"])
def test_arrays_keep_the_names_and_shapes_that_stored_models_have(recipe):
    assert layout_digest(recipe) == json.loads((ARCHIVES / "layouts_1.json").read_text())[recipe]
