"""Models with made-up weights, for the tests of prediction and export. They need no training.

A test file that uses the small networks imports the fixture `small_networks`.
"""

import math
import zlib
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxdepth.data.example import Kind
from jaxdepth.inference.loading import assemble
from jaxdepth.models.arrays import arrays_of
from jaxdepth.models.custom import add_decoder, add_encoder
from jaxdepth.models.decoders.prediction import Prediction
from jaxdepth.models.decoders.registry import DECODERS
from jaxdepth.models.encoders.registry import ENCODERS
from jaxdepth.models.network import abstract_network
from jaxdepth.models.spec import ModelSpec, NetworkSpec

SIZE = (64, 64)

# An input of every kind: its kind, its shape in one training example, and its dtype.
EVERY_INPUT = {
    "previous": (Kind.IMAGE, (*SIZE, 3), "uint8"),
    "flow": (Kind.DENSE_MAP, (*SIZE, 2), "float32"),
    "classes": (Kind.SPARSE_MAP, SIZE, "int32"),
    "lidar": (Kind.DEPTH, SIZE, "float32"),
    "corners": (Kind.POINTS, (2, 2), "float32"),
    "camera": (Kind.CAMERA, (3, 3), "float32"),
    "motion": (Kind.POSE, (4, 4), "float32"),
    "speed": (Kind.SCALAR, (), "float32"),
}
_INPUTS = EVERY_INPUT | {"sensor": (Kind.DEPTH, SIZE, "float32")}


class SmallEncoder(nnx.Module):
    channels = (8,)
    strides = (4,)

    def __init__(self, *, rngs):
        self.conv = nnx.Conv(3, 8, (8, 8), strides=4, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(8, rngs=rngs)

    def __call__(self, image, train=False):
        x = self.norm(self.conv(image - 0.5), use_running_average=not train)
        return [nnx.silu(x)]


class PlainDecoder(nnx.Module):
    """Gives a depth of 3 exp(x), so adding 1 to the bias multiplies it by e."""

    def __init__(self, encoder, *, rngs):
        self.head = nnx.Conv(8, 1, (3, 3), rngs=rngs)

    def depth(self, features):
        return 3 * jnp.exp(self.head(features[0])[..., 0])

    def __call__(self, features, image, train):
        return Prediction([1 / self.depth(features)])


class ExtrasDecoder(PlainDecoder):
    """Also gives a map, a map with channels, and a number for each image."""

    def __call__(self, features, image, train):
        depth = self.depth(features)
        extras = {"sigma": depth / 10, "colour": image, "brightness": image.mean((1, 2, 3))}
        return Prediction([1 / depth], extras=extras)


class SensorDecoder(PlainDecoder):
    """Trusts a sensor wherever that has depth."""

    def __call__(self, features, image, train, sensor):
        guess = self.depth(features).mean((1, 2), keepdims=True)
        return Prediction([1 / jnp.where(sensor > 0, sensor, guess)])


class EchoDecoder(PlainDecoder):
    """Gives each input back as `seen_NAME`. Whatever is not a map comes as a vector."""

    def __call__(self, features, image, train, **inputs):
        extras = {}
        for name, values in inputs.items():
            is_map = values.shape[1:3] == image.shape[1:3]
            shape = values.shape if is_map else (values.shape[0], math.prod(values.shape[1:]))
            extras[f"seen_{name}"] = jnp.float32(values).reshape(shape)
        return Prediction([1 / self.depth(features)], extras=extras)


@pytest.fixture(scope="module", autouse=True)
def small_networks():
    """Registers the networks above for one test file."""
    with mock.patch.dict(ENCODERS), mock.patch.dict(DECODERS):
        add_encoder("small", SmallEncoder)
        add_decoder("plain", PlainDecoder)
        add_decoder("extras", ExtrasDecoder)
        add_decoder("sensor", SensorDecoder, inputs=["sensor"])
        add_decoder("echo", EchoDecoder, inputs=EVERY_INPUT)
        yield


def made_up_model(
    decoder="plain",
    encoder="small",
    *,
    architecture="",
    kind="metric",
    gain=1.0,
    **decoder_settings,
):
    """Returns a model whose depth varies with the image. `gain` multiplies every kernel."""
    settings = DECODERS[decoder].settings(**decoder_settings)
    network = NetworkSpec(encoder, decoder, settings, architecture)
    spec = ModelSpec(
        network,
        SIZE,
        kind=kind,
        input_kinds={name: _INPUTS[name][0].value for name in network.inputs},
        input_shapes={name: _INPUTS[name][1] for name in network.inputs},
        input_dtypes={name: _INPUTS[name][2] for name in network.inputs},
    )
    shapes = arrays_of(abstract_network(network))
    arrays = {name: _made_up_array(name, array.shape, gain) for name, array in shapes.items()}
    return assemble(spec, jax.device_put(arrays), "The made-up model")


def _made_up_array(name, shape, gain):
    """Returns a kernel that keeps the size of its input, a scale near 1, or a bias near 0."""
    values = 2 * np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32) - 1
    if name.endswith("kernel"):
        # DINOv2's `*_kernel` arrays stack its layers along their first axis.
        inputs = shape[1] if name.endswith("_kernel") else math.prod(shape[:-1])
        return values * np.float32(gain * (3 / inputs) ** 0.5)
    return np.asarray(values / 8 + name.endswith(("scale", "var", "variance")), np.float32)


def every_input(image):
    """Returns values for `EVERY_INPUT` beside an image. Some maps have a size of their own."""
    height, width = image.shape[:2]
    rng = np.random.default_rng(0)
    lidar = rng.uniform(1, 5, (90, 110)) * (rng.random((90, 110)) < 0.05)
    motion = np.eye(4)
    motion[:3, 3] = (1, 2, 3)
    inputs = {
        "previous": np.ascontiguousarray(image[::-1]),
        "flow": rng.normal(size=(height, width, 2)),
        "classes": rng.integers(0, 5, (20, 30)),
        "lidar": lidar,
        "corners": [[-0.5, -0.5], [width - 0.5, height / 2 - 0.5]],
        "camera": [[width, 0, width / 2 - 0.5], [0, width, height / 4 - 0.5], [0, 0, 1]],
        "motion": motion,
        "speed": 7.5,
    }
    return {name: np.asarray(values, EVERY_INPUT[name][2]) for name, values in inputs.items()}
