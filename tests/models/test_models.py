import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from commands import RANDOM
from flax import nnx

import jaxdepth
from jaxdepth.kernels import depthwise
from jaxdepth.kernels.resampling import double_bilinear
from jaxdepth.models.arrays import variables
from jaxdepth.models.auxiliary.graph import IsomorphismLayer
from jaxdepth.models.depth import DepthNetwork
from jaxdepth.models.encoders import mpvit
from jaxdepth.models.encoders.registry import build_encoder
from jaxdepth.models.layers import BatchNorm
from jaxdepth.training.config.schema import typed

pytestmark = pytest.mark.slow


def abstract_model(config):
    return nnx.eval_shape(lambda: typed(config).objective.networks(nnx.Rngs(0)))


def parameters(module):
    learned = (v for v in variables(module).values() if isinstance(v, nnx.Param))
    return sum(math.prod(v.shape) for v in learned)


def test_the_baseline_has_monodepth2s_networks_and_no_others():
    model = abstract_model(jaxdepth.recipe("monodepth2", RANDOM))
    assert {name.partition(".")[0] for name in variables(model)} == {"depth", "pose"}
    assert parameters(model.depth.encoder) == 11_176_512
    assert parameters(model.depth.decoder) == 3_152_724


def test_the_regression_network_has_the_papers_size():
    config = jaxdepth.recipe("regression", ["encoder.weights=random"])
    network = nnx.eval_shape(lambda: DepthNetwork(typed(config).network, nnx.Rngs(0)))
    assert (parameters(network.encoder), parameters(network.decoder)) == (4_007_548, 11_362_369)


@pytest.mark.parametrize(
    ("size", "encoder", "decoder"),
    [
        ("tiny", 5_626_736, 4_692_388),
        ("xsmall", 10_316_448, 5_012_516),
        ("small", 22_603_400, 5_266_708),
    ],
)
def test_monovit_has_the_published_size_less_its_unused_convolutions(size, encoder, decoder):
    config = jaxdepth.recipe("monovit", ["encoder.weights=random", f"encoder.name=mpvit_{size}"])
    network = nnx.eval_shape(lambda: DepthNetwork(typed(config).network, nnx.Rngs(0)))
    assert (parameters(network.encoder), parameters(network.decoder)) == (encoder, decoder - 32_336)


def test_drop_path_follows_each_examples_key_and_is_off_in_prediction(monkeypatch):
    encoder, factors = build_encoder("mpvit_tiny", "random", nnx.Rngs(0)), []
    monkeypatch.setattr(mpvit.Stage, "__call__", lambda _, x, __, kept: factors.append(kept) or x)
    monkeypatch.setattr(mpvit, "_activated", lambda _, x, __: x)
    keys = jax.random.split(jax.random.key(0), 2000)
    for train, chosen in ((True, keys), (True, keys[7:9]), (False, keys)):
        encoder(np.zeros(len(chosen)), train, chosen)
    first, _, _, last, *_, last_of_two = factors[:8]
    assert (first == 1).all() and (factors[-1] == 1).all()
    assert (np.mean(last == 0), np.mean(last)) == pytest.approx((0.2, 1), abs=0.02)
    np.testing.assert_array_equal(last_of_two, last[..., 7:9])


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [3, 5])
def test_both_forms_of_depthwise_convolution_agree_in_value_and_gradient(size, stride):
    dilation = 2 if (size, stride) == (3, 1) else 1
    rng, results = np.random.default_rng(0), []
    arguments = [rng.normal(size=s).astype("f4") for s in ((2, 7, 10, 6), (size, size, 6))]
    for form in (depthwise._shifted_sum, depthwise._grouped):
        loss = jax.value_and_grad(
            lambda *a, form=form: jnp.sin(form(*a, stride, dilation)).sum(), (0, 1)
        )
        results.append(jax.tree.leaves(jax.jit(loss)(*arguments)))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-4)


def test_bilinear_doubling_is_jaxs_resize():
    x = np.random.default_rng(0).normal(size=(2, 3, 5, 4)).astype(np.float32)
    expected = jax.image.resize(x, (2, 6, 10, 4), "bilinear")
    np.testing.assert_allclose(double_bilinear(x), expected, atol=1e-6)


def test_running_statistics_move_a_tenth_of_the_way_to_the_unbiased_ones():
    x, norm = np.random.default_rng(0).normal(3, 2, (2, 2, 2, 4)).astype(np.float32), BatchNorm(4)
    norm(jnp.array(x), train=True)
    norm(jnp.array(5 * x), train=False)
    np.testing.assert_allclose(norm.mean[...], 0.1 * x.mean((0, 1, 2)), rtol=1e-5)
    np.testing.assert_allclose(norm.variance[...], 0.9 + 0.1 * x.var((0, 1, 2), ddof=1), rtol=1e-5)


def test_a_graph_layer_mixes_each_node_with_its_neighbours():
    layer = IsomorphismLayer(3, 4, 5, rngs=nnx.Rngs(0))
    layer.epsilon[...] = 0.5
    nodes, swap = jnp.arange(6.0).reshape(1, 2, 3), jnp.array([[[0.0, 1], [1, 0]]])
    expected = layer.second(jax.nn.relu(layer.first(1.5 * nodes + nodes[:, ::-1])))
    np.testing.assert_allclose(layer(nodes, swap), expected, rtol=1e-6)


@pytest.fixture(scope="module")
def timm_tensors():
    """Random ResNet-18 weights in timm's layout."""
    rng, tensors = np.random.default_rng(0), {"fc.bias": np.zeros(1000, np.float32)}

    def unit(conv, norm, *shape):
        tensors[f"{conv}.weight"] = rng.random(shape, np.float32)
        for leaf in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{norm}.{leaf}"] = rng.random(shape[0], np.float32)

    unit("conv1", "bn1", 64, 3, 7, 7)
    for stage, width in enumerate((64, 128, 256, 512), start=1):
        before, at = max(width // 2, 64), f"layer{stage}"
        for block, n in ((0, 1), (0, 2), (1, 1), (1, 2)):
            inputs = before if (block, n) == (0, 1) else width
            unit(f"{at}.{block}.conv{n}", f"{at}.{block}.bn{n}", width, inputs, 3, 3)
        if stage > 1:
            unit(f"{at}.0.downsample.0", f"{at}.0.downsample.1", width, before, 1, 1)
    return tensors


def load_folder(folder, tensors, **options):
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return build_encoder("resnet18", str(folder), nnx.Rngs(0), **options)


def test_weights_load_from_a_folder_and_a_pair_of_frames_shares_the_stem(timm_tensors, tmp_path):
    kernel = load_folder(tmp_path, timm_tensors, frames=2).stem.conv.kernel[...]
    stored = np.tile(timm_tensors["conv1.weight"].transpose(2, 3, 1, 0), (2, 1))
    he_sized = stored * np.sqrt(2 / (7 * 7 * 6) / np.mean(stored**2))
    np.testing.assert_allclose(kernel, he_sized, rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bn1.bias": None}, "lacks the tensor 'stem.norm.bias'"),
        ({"head.bias": np.zeros(3, np.float32)}, "extra tensor 'head"),
        ({"bn1.bias": np.zeros(3, np.float32)}, r"stem.norm.bias.*shape \(3,\)"),
    ],
)
def test_a_wrong_tensor_is_named(timm_tensors, tmp_path, change, message):
    tensors = {name: t for name, t in (timm_tensors | change).items() if t is not None}
    with pytest.raises(jaxdepth.InputError, match=message):
        load_folder(tmp_path, tensors)


@pytest.mark.parametrize("name", ["", "no/such/folder"])
def test_missing_weights_never_become_random_ones(tmp_path, name):
    with pytest.raises(jaxdepth.InputError, match="weights"):
        build_encoder("resnet18", str(tmp_path / name), nnx.Rngs(0))
