"""The forward call by names, the user's own networks, and the spec that describes a model."""

import json
import math
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxdepth.models.arrays import Skeleton, arrays_of
from jaxdepth.models.custom import add_decoder, add_encoder
from jaxdepth.models.decoders.dpt import DptSettings
from jaxdepth.models.decoders.prediction import Prediction
from jaxdepth.models.decoders.registry import DECODERS
from jaxdepth.models.decoders.scale_head import ScaledSettings
from jaxdepth.models.encoders.lora import merged
from jaxdepth.models.encoders.registry import ENCODERS
from jaxdepth.models.network import DepthNetwork, abstract_network
from jaxdepth.models.spec import ModelSpec, NetworkSpec
from jaxdepth.runtime.errors import InputError

TINY_DINOV2 = "width=16,heads=2,layers=2,registers=0,grid=3,mlp_ratio=2,taps=1:1:2:2"
IMAGE = np.random.default_rng(0).random((1, 32, 32, 3), np.float32)


class HintedEncoder(nnx.Module):
    """Its one feature is the image's red channel, plus a hint, plus 100 in training."""

    channels = (1,)
    strides = (1,)

    def __init__(self, *, rngs):
        pass

    def __call__(self, image, train, hint):
        return [image[..., :1] + hint + 100 * train]


class SensorDecoder(nnx.Module):
    """Its depth is the feature times `gain`, plus a sensor's reading."""

    def __init__(self, encoder, gain=2.0, extra="sigma", *, rngs):
        self.gain = gain
        self.extra = extra

    def __call__(self, features, image, train, sensor):
        depth = self.gain * features[0][..., 0] + sensor
        return Prediction([1 / depth], extras={self.extra: 0.1 * depth + train})


@pytest.fixture(autouse=True)
def own_networks():
    with mock.patch.dict(ENCODERS), mock.patch.dict(DECODERS):
        add_encoder("hinted", HintedEncoder, inputs=["hint"])
        add_decoder("sensor", SensorDecoder, inputs=["sensor"])
        yield


def network_spec(encoder, decoder, architecture="", lora=0, **decoder_settings):
    settings = DECODERS[decoder].settings(**decoder_settings)
    return NetworkSpec(encoder, decoder, settings, architecture, lora)


def own_network(**decoder_settings):
    return DepthNetwork(network_spec("hinted", "sensor", **decoder_settings), nnx.Rngs(0))


def test_each_part_gets_the_inputs_that_it_declares_and_outputs_come_by_name():
    outputs = own_network(gain=3.0)({"image": IMAGE, "hint": 1, "sensor": 5, "unused": 9})
    expected = 3 * (IMAGE[..., 0] + 1) + 5
    assert set(outputs) == {"depth", "inverse_depth", "sigma", "features", "prediction"}
    np.testing.assert_allclose(outputs["depth"], expected, rtol=1e-6)
    np.testing.assert_allclose(outputs["sigma"], 0.1 * expected, rtol=1e-6)


def test_the_encoder_can_stay_out_of_training_while_the_decoder_trains():
    inputs = {"image": IMAGE, "hint": 1, "sensor": 0}
    both = own_network()(inputs, train=True)
    decoder_alone = own_network()(inputs, train=True, train_encoder=False)
    np.testing.assert_allclose(both["depth"] - decoder_alone["depth"], 200, rtol=1e-5)
    np.testing.assert_allclose(decoder_alone["sigma"], 0.1 * decoder_alone["depth"] + 1, rtol=1e-6)


def test_given_features_take_the_place_of_the_encoder():
    features = [np.full((1, 32, 32, 1), 4, np.float32)]
    outputs = own_network()({"image": IMAGE, "features": features, "sensor": 1})
    np.testing.assert_allclose(outputs["depth"], 9, rtol=1e-6)


@pytest.mark.parametrize("missing", ["hint", "sensor"])
def test_a_missing_input_is_named(missing):
    inputs = {"image": IMAGE, "hint": 1, "sensor": 5}
    del inputs[missing]
    with pytest.raises(InputError, match=f"needs the input '{missing}'"):
        own_network()(inputs)


def test_an_extra_output_cannot_replace_the_depth():
    with pytest.raises(InputError, match="Every network has an output 'depth'"):
        own_network(extra="depth")({"image": IMAGE, "hint": 1, "sensor": 5})


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("resnet18", (), "'resnet18' is taken"),
        ("two words", (), "not one word"),
        ("mine", ["image"], "'image' cannot be a further input"),
        ("mine", ["lidar-scan"], "'lidar-scan' cannot be a further input"),
    ],
)
def test_a_bad_name_for_an_encoder_or_an_input_is_refused(name, inputs, message):
    with pytest.raises(InputError, match=message):
        add_encoder(name, HintedEncoder, inputs=inputs)


def test_adapters_need_an_encoder_that_takes_them():
    with pytest.raises(InputError, match="the encoder is resnet18"):
        abstract_network(network_spec("resnet18", "light", lora=2))


@pytest.mark.slow
def test_adapters_can_be_switched_off_or_merged():
    spec = network_spec("dinov2_small", "light", TINY_DINOV2, lora=2, width=16)
    network = DepthNetwork(spec, nnx.Rngs(0))
    initial = arrays_of(network)
    rng = np.random.default_rng(0)
    tuned = initial | {
        name: rng.normal(size=array.shape).astype(np.float32)
        for name, array in initial.items()
        if name.endswith("_up")
    }

    def encoder_of(network, **options):
        skeleton = Skeleton.of(network)
        return jax.jit(
            lambda arrays: skeleton.build(arrays).encode({"image": IMAGE}, **options)[-1]
        )

    with_adapters = encoder_of(network)
    before = with_adapters(initial)
    after = with_adapters(tuned)
    assert np.abs(after - before).max() > 0.5
    np.testing.assert_allclose(encoder_of(network, adapters=False)(tuned), before, atol=1e-5)
    plain = abstract_network(spec.without_adapters())
    np.testing.assert_allclose(encoder_of(plain)(merged(tuned)), after, atol=1e-4)


def test_remat_recomputes_a_users_networks_and_keeps_the_gradient():
    def gradient(remat):
        def loss(image):
            inputs = {"image": image, "hint": jnp.ones(()), "sensor": jnp.ones(())}
            return own_network()(inputs, remat=remat)["inverse_depth"].sum()

        return jax.jit(jax.grad(loss))

    assert "optimization_barrier" in gradient(remat=True).lower(IMAGE).as_text()
    assert "optimization_barrier" not in gradient(remat=False).lower(IMAGE).as_text()
    expected = -2 / (2 * (IMAGE[..., 0] + 1) + 1) ** 2
    np.testing.assert_allclose(gradient(remat=True)(IMAGE)[..., 0], expected, rtol=1e-5)


def test_a_spec_with_further_inputs_comes_back_from_json():
    spec = ModelSpec(
        network_spec("hinted", "sensor", gain=3.0),
        size=(32, 64),
        kind="metric",
        input_kinds={"hint": "scalar", "sensor": "depth"},
        input_shapes={"hint": (), "sensor": (32, 64)},
        input_dtypes={"hint": "int32", "sensor": "float32"},
    )
    restored = ModelSpec.from_json(json.loads(json.dumps(spec.to_json())))
    assert vars(restored) == vars(spec)
    assert restored.network.inputs == ("hint", "sensor")


@pytest.mark.parametrize(
    ("decoder", "trained_size", "inference_size"),
    [
        ("dpt", (64, 96), (56, 84)),  # as many patches as it had cells
        ("dpt", (224, 448), (224, 448)),  # it trained on patches
        ("dpt", (70, 98), (70, 98)),
        ("light", (64, 96), (64, 96)),
    ],
)
def test_only_depth_anything_predicts_on_patches_after_training_on_cells(
    decoder, trained_size, inference_size
):
    spec = ModelSpec(network_spec("dinov2_small", decoder), trained_size)
    assert spec.inference_size == inference_size


def transfer(decoder, arrays, old_settings, new_settings):
    """Start from a stored decoder, in a way that needs neither a network nor images."""
    return DECODERS[decoder].transfer(None, arrays, old_settings, new_settings, None, "old")


def test_a_new_range_of_metres_keeps_near_depths_as_they_were():
    stored = {"decoder.level": np.float32([-5])}
    level = transfer("dpt", stored, DptSettings(max_depth=20), DptSettings())["decoder.level"][0]
    assert 80 / (1 + math.exp(-level)) == pytest.approx(20 / (1 + math.exp(5)), rel=0.01)
    with pytest.raises(InputError, match="cannot become relative"):
        transfer("dpt", stored, DptSettings(), DptSettings(relative=True))


@pytest.mark.parametrize(("stated", "inherited"), [(0, {"max_depth": 20}), (50, {})])
def test_a_run_inherits_a_dpt_decoders_widths_and_by_default_its_range(stated, inherited):
    old_settings = DptSettings(max_depth=20, neck="8,8,8,8", fusion=16, head=4)
    values = DECODERS["dpt"].inherit(old_settings, DptSettings(max_depth=stated))
    assert values == {"neck": "8,8,8,8", "fusion": 16, "head": 4} | inherited


def test_a_scaled_decoder_may_gain_dense_scale_but_change_nothing_else():
    stored = {"decoder.scale_head.bias": np.float32([2])}
    assert transfer("scaled", stored, ScaledSettings(), ScaledSettings(dense_scale=True)) is stored
    with pytest.raises(InputError, match=r"To start from old, set decoder\.bound=3\.0\."):
        transfer("scaled", stored, ScaledSettings(), ScaledSettings(bound=2))
