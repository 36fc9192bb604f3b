"""Depth Anything V2 against `transformers`: reading it, running it, and giving it back."""

import json
import os
import shutil
import subprocess
import warnings

import fake_depth_anything as fake
import jax
import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
import trimesh
from commands import command
from flax import nnx
from PIL import Image

import jaxdepth
from jaxdepth.inference.export.transformers_writer import _tensors
from jaxdepth.models.depth import DepthNetwork
from jaxdepth.runtime.hub import NotServed, hub_file
from jaxdepth.training.config.schema import typed

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*non-commercial")]
PHOTO = fake.photo()


def pipeline(folder, image=PHOTO):
    """With Pillow's resize, from which torchvision's differs by a grey level here and there."""
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    run = transformers.pipeline(
        "depth-estimation", str(folder), image_processor=processor, device="cpu"
    )
    return np.maximum(run(Image.fromarray(image))["predicted_depth"].numpy(), 0)


@pytest.fixture(scope="module")
def relative(tmp_path_factory):
    """Half of its output is exactly 0."""
    return fake.save(tmp_path_factory.mktemp("relative"), offset=0)


@pytest.mark.parametrize("metric", [False, True], ids=["relative", "metric"])
@pytest.mark.parametrize("size", ["small", "base"])
def test_a_photo_gives_what_transformers_gives(tmp_path, size, metric):
    folder = fake.save(tmp_path, size, metric)
    if (size, metric) == ("small", False):
        assert (folder / "model.safetensors").stat().st_size == 99_173_660  # as on the hub
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model = jaxdepth.load(folder)
    assert any("non-commercial" in str(each.message) for each in said) == (size == "base")
    assert model.kind == ("metric" if metric else "affine")
    assert model.input_size(PHOTO.shape[:2]) == (70, 98)
    expected, found = pipeline(folder), model.predict(PHOTO)
    assert expected.std() > 0.05 * expected.max()
    assert np.abs((found if metric else 1 / found) - expected).max() < 1e-3 * expected.max()
    shutil.rmtree(folder)


def test_large_has_the_keys_and_shapes_of_transformers(tmp_path):
    overrides = ["encoder.name=dinov2_large", "encoder.weights=random", "decoder.relative=true"]
    settings = typed(jaxdepth.recipe("depth_anything", overrides)).network
    network = nnx.eval_shape(lambda: DepthNetwork(settings, nnx.Rngs(0)))
    for _, variable in nnx.to_flat_state(nnx.state(network)):
        variable.set_value(np.broadcast_to(np.float32(0), variable.shape))
    ours = {key: tensor.shape for key, tensor in _tensors(network).items()}
    assert (len(ours), sum(map(np.prod, ours.values()))) == (503, 335_315_649)
    with torch.device("meta"):
        theirs = transformers.DepthAnythingForDepthEstimation(fake.configuration("large", False))
    saved = transformers.core_model_loading.revert_weight_conversion(theirs, theirs.state_dict())
    assert ours == {key: tuple(tensor.shape) for key, tensor in saved.items()}
    assert network.encoder.architecture.taps == (5, 12, 18, 24)


@pytest.mark.parametrize(
    ("name", "first_row"),
    [
        ("Small", [2.6751, 2.6211, 2.6571]),
        ("Base", [4.3576, 4.3723, 4.3908]),
        ("Large", [162.2751, 161.8504, 162.8788]),
        ("Metric-Indoor-Small", [1.3349, 1.2946, 1.2801]),
        ("Metric-Indoor-Base", [1.4601, 1.3824, 1.4904]),
        ("Metric-Indoor-Large", [1.5040, 1.5019, 1.5218]),
        ("Metric-Outdoor-Small", [9.5804, 8.0339, 7.7386]),
        ("Metric-Outdoor-Base", [10.2916, 9.0933, 8.8622]),
        ("Metric-Outdoor-Large", [14.0137, 13.3627, 13.1080]),
    ],
)
def test_the_published_weights_give_the_published_values(name, first_row):
    """For COCO's val2017/000000039769.jpg, whose path goes in JAXDEPTH_CATS."""
    if not os.environ.get("JAXDEPTH_CATS"):
        pytest.skip("JAXDEPTH_CATS is not set")
    try:
        hub_file(name := f"depth-anything/Depth-Anything-V2-{name}-hf", "model.safetensors")
    except NotServed as error:
        pytest.skip(str(error))
    model, image = jaxdepth.load(name), np.asarray(Image.open(os.environ["JAXDEPTH_CATS"]))
    (found,) = model.inverse_depths([image])
    assert found.shape == (518, 686)
    np.testing.assert_allclose(1 / found[0, :3] if model.metric else found[0, :3], first_row, 0.01)


@pytest.mark.parametrize(
    ("key", "shape", "message"),
    [
        ("head.conv2.bias", None, "lacks the tensor 'head.conv2.bias'"),
        ("neck.extra", (1,), "extra tensor 'neck.extra'"),
        (
            "backbone.encoder.layer.2.attention.attention.key.weight",
            (32, 31),
            "2.attention.+ shape",
        ),
        ("backbone.layernorm.bias", None, "lacks the tensor 'backbone.layernorm.bias'"),
    ],
)
def test_a_wrong_tensor_stops_the_load_by_name(relative, tmp_path, key, shape, message):
    file = shutil.copytree(relative, tmp_path / "model") / "model.safetensors"
    tensors = {k: v for k, v in safetensors.numpy.load_file(file).items() if k != key}
    safetensors.numpy.save_file(tensors | ({key: np.zeros(shape, "f4")} if shape else {}), file)
    with pytest.raises(jaxdepth.InputError, match=message):
        jaxdepth.load(file.parent)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"model_type": "zoedepth"}, "type zoedepth"),
        ("config.json", {"head_in_index": 2}, "head_in_index = 2"),
        ("config.json", {"backbone_config": None}, "lack or misstate"),
        ("preprocessor_config.json", {"image_mean": [0.5] * 3}, "image_mean"),
    ],
)
def test_a_variant_that_would_compute_something_else_is_refused(
    relative, tmp_path, file, change, message
):
    file = shutil.copytree(relative, tmp_path / "model") / file
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(jaxdepth.InputError, match=message):
        jaxdepth.load(file.parent)


def test_a_name_is_read_from_the_hubs_cache_without_pytorch_or_a_network(relative, tmp_path):
    name, revision = "depth-anything/Depth-Anything-V2-Small-hf", "a" * 40
    cached = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
    shutil.copytree(relative, cached / "snapshots" / revision)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(revision)
    (tmp_path / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    Image.fromarray(PHOTO).save(tmp_path / "photo.png")
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    options = {"cwd": tmp_path, "env": offline, "capture_output": True, "text": True}
    words = ("photo.png", "--out", "depth", "--ply", "--every-pixel", "--png16", "mm")

    finished = subprocess.run(command("predict", name, *words), **options)
    assert finished.returncode == 0, finished.stderr
    assert "unknown shift" in finished.stderr and "Metric-Indoor" in finished.stderr
    depth = np.load(tmp_path / "depth/photo.npy")
    assert np.isfinite(depth).all() and 0.2 < np.mean(depth > 1e5) < 0.8
    assert len(trimesh.load(tmp_path / "depth/photo.ply").vertices) == np.sum(depth < 1e5)

    failed = subprocess.run(command("predict", name.replace("Small", "Base"), *words), **options)
    assert failed.returncode == 1 and len(failed.stderr.splitlines()) == 1
    assert "hub did not serve" in failed.stderr


def test_affine_depth_is_scored_with_its_shift_and_stays_finite(relative):
    scores = jaxdepth.evaluate(relative, "synthetic", "val")
    assert scores["protocol"]["align"] == "affine"
    for row in (
        scores,
        scores["blind"],
        jaxdepth.evaluate(relative, "synthetic", "val", align="median"),
    ):
        assert np.isfinite([row[key] for key in ("abs_rel", "rmse_log", "boundary_f1")]).all()


def test_the_shape_is_kept_as_the_authors_keep_it(relative):
    model = jaxdepth.load(relative)
    found = jax.jit(model.apply)(model.params, PHOTO / np.float32(255))
    assert np.abs(1 / found - 1 / model.predict(PHOTO)).max() < 0.05 / found.min()
    model.size = (518, 518)
    sizes = [model.input_size(shape) for shape in ((480, 640), (375, 1242), (192, 640), (640, 480))]
    assert sizes == [(518, 686), (518, 1722), (518, 1722), (686, 518)]
    with pytest.raises(jaxdepth.InputError, match="too narrow"):
        model.predict(np.zeros((2, 4000, 3), np.uint8))


def test_a_tuned_model_goes_back_with_its_adapters_merged(cli, relative, tmp_path):
    overrides = [f"start_from={relative}", "encoder.lora=2", "height=70", "width=70"]
    built, rng = (
        jaxdepth.build(jaxdepth.recipe("depth_anything", overrides)),
        np.random.default_rng(0),
    )
    ups = {
        k: rng.normal(0, 0.3, v.shape).astype("f4") for k, v in built.params.items() if "_up" in k
    }
    file = built.with_params(ups).save(tmp_path / "tuned.safetensors")
    expected = jaxdepth.load(file).predict(PHOTO)
    assert np.abs(expected / built.predict(PHOTO) - 1).max() > 0.1

    words = ("export", file, "--format", "transformers", "--out", out := tmp_path / "given")
    assert "in metres" in cli(*words)
    assert np.abs(pipeline(out) - expected).max() < 1e-3 * expected.max()
    assert "depth in metres" in (out / "README.md").read_text()
    cli(*words)
    with (out / "README.md").open("a") as card:
        card.write("My own notes.")
    assert "README.md would be replaced" in cli(*words, status=1)
    assert "jaxdepth did not write" in cli(*words[:-1], relative, status=1)

    cli("export", file, "--format", "safetensors", "--out", tmp_path)
    assert not any("lora" in name for name in jaxdepth.load(tmp_path / "model.safetensors").params)


def test_onnx_runs_a_relative_model(cli, relative, tmp_path):
    assert "to 98 x 70" in cli("export", relative, "--format", "onnx", "--out", tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    found = 1 / session.run(None, {"image": PHOTO[None] / np.float32(255)})[0][0]
    assert np.abs(found - pipeline(relative)).max() < 0.01 * found.max()


def test_the_report_takes_such_a_folder_and_shows_its_edges(cli, relative, tmp_path):
    cli("report", relative, "--data", "synthetic", "--split", "val", "--out", tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<th>boundary_f1</th>" in page and "affine" in page
