"""The ported encoders against timm and `transformers`.

Random weights test every layout without a download. The published ones are tested where the hub
serves them.
"""

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx

from jaxdepth.data.specs import examples
from jaxdepth.formats.images import resize_image
from jaxdepth.kernels import dispatch
from jaxdepth.models.arrays import Skeleton, arrays_of
from jaxdepth.models.encoders.registry import ENCODERS, build_encoder
from jaxdepth.runtime.hub import NotServed, hub_file

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def images():
    streets = examples("synthetic", "val")
    return np.stack([resize_image(streets[n]["image"], (64, 96)) for n in (0, 1)]) / np.float32(255)


@pytest.fixture(autouse=True)
def seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_features_match(name, weights, images, expected, in_plain_jax=False):
    """Each map must be within 1e-4 of its largest value. By default, our fast kernels run."""
    encoder = build_encoder(name, str(weights), nnx.Rngs(0))
    skeleton = Skeleton.of(encoder)
    cpu = jax.devices("cpu")[0]

    def features(arrays, images):
        return skeleton.build(arrays)(images)

    compiled = jax.jit(features) if in_plain_jax else dispatch.jit(features, [cpu])
    maps = compiled(*jax.device_put((arrays_of(encoder), images), cpu))
    for ours, theirs in zip(maps, expected, strict=True):
        assert ours.shape == theirs.shape
        assert np.abs(np.asarray(ours) - theirs.numpy()).max() < 1e-4 * float(theirs.abs().max())


def with_random_vectors(network):
    """Move biases, gains and statistics off their initial values, so that every tensor matters."""
    for name, tensor in network.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 1.5)
        elif tensor.ndim == 1:
            tensor += 0.2 * torch.randn_like(tensor)
    return network.eval()


def with_statistics_of(network, x):
    """Give batch normalisation the statistics of `x`, so that the image shows in the last map."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    network.train()(x)
    return network.eval()


def save_timm(network, folder):
    tensors = {key: tensor.numpy() for key, tensor in network.state_dict().items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder


def published_file(encoder, file="model.safetensors"):
    try:
        return hub_file(ENCODERS[encoder].pretrained, file)
    except NotServed as error:
        pytest.skip(str(error))


def published_timm(encoder):
    network = timm.create_model(encoder)
    tensors = safetensors.numpy.load_file(published_file(encoder))
    network.load_state_dict({key: torch.tensor(tensor) for key, tensor in tensors.items()})
    return network.eval()


def standardised_alike(images):
    return (torch.tensor(images).permute(0, 3, 1, 2) - 0.45) / 0.225


def standardised(images):
    x = (images - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])
    return torch.tensor(x).permute(0, 3, 1, 2)


def outputs_of(layers, network, x):
    """Return what these layers give when the network runs, with the channels last."""
    maps = []
    for layer in layers:
        layer.register_forward_hook(lambda _, __, y: maps.append(y.permute(0, 2, 3, 1).clone()))
    network(x)
    return maps


def timm_resnet_maps(network, images):
    layers = (network.act1, network.layer1, network.layer2, network.layer3, network.layer4)
    return outputs_of(layers, network, standardised_alike(images))


def efficientnet_maps(network, images):
    layers = [*(network.blocks[stage][0].bn1 for stage in (1, 2, 3, 5)), network.bn2]
    return outputs_of(layers, network, standardised(images))


def dinov2_maps(network, images, side):
    """Return the tokens after each quarter of the layers. One token covers `side` pixels."""
    rows = images.shape[1] // side
    columns = images.shape[2] // side
    x = torch.nn.functional.interpolate(
        standardised(images), (14 * rows, 14 * columns), mode="bilinear"
    )
    quarter = network.config.num_hidden_layers // 4
    tapped = network(x, output_hidden_states=True).hidden_states[quarter::quarter]
    tokens = [network.layernorm(layer)[:, -rows * columns :] for layer in tapped]
    return [layer.reshape(len(images), rows, columns, -1) for layer in tokens]


def test_resnet50_in_timms_layout(images, tmp_path):
    network = with_random_vectors(timm.create_model("resnet50"))
    expected = timm_resnet_maps(network, images)
    assert_features_match("resnet50", save_timm(network, tmp_path), images, expected)


def test_resnet18_in_the_layout_of_transformers(images, tmp_path):
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512]
    )
    network = with_random_vectors(transformers.ResNetForImageClassification(config))
    network.save_pretrained(tmp_path)
    layers = (network.resnet.embedder.embedder, *network.resnet.encoder.stages)
    expected = outputs_of(layers, network, standardised_alike(images))
    assert_features_match("resnet18", tmp_path, images, expected, in_plain_jax=True)


@pytest.mark.parametrize(
    ("name", "in_plain_jax"), [("efficientnet_b0", False), ("efficientnet_lite0", True)]
)
def test_efficientnet(images, tmp_path, name, in_plain_jax):
    network = with_statistics_of(with_random_vectors(timm.create_model(name)), standardised(images))
    expected = efficientnet_maps(network, images)
    assert_features_match(name, save_timm(network, tmp_path), images, expected, in_plain_jax)


@pytest.mark.parametrize(
    ("registers", "side", "in_plain_jax"), [(0, 16, False), (0, 14, True), (4, 14, False)]
)
def test_dinov2_with_the_sizes_in_its_config(images, tmp_path, registers, side, in_plain_jax):
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 4, "image_size": 140}
    sizes |= {"patch_size": 14, "initializer_range": 0.2}
    if registers:
        config = transformers.Dinov2WithRegistersConfig(num_register_tokens=registers, **sizes)
    else:
        config = transformers.Dinov2Config(**sizes)
    network = with_random_vectors(transformers.AutoModel.from_config(config))
    if registers:
        network.embeddings.register_tokens.normal_()
    network.save_pretrained(tmp_path)
    images = images[:, : 4 * side, : 6 * side]
    expected = dinov2_maps(network, images, side)
    assert_features_match("dinov2_small", tmp_path, images, expected, in_plain_jax)


def test_the_published_resnet18(images):
    expected = timm_resnet_maps(published_timm("resnet18"), images)
    assert_features_match("resnet18", "pretrained", images, expected, in_plain_jax=True)


def test_the_published_efficientnet(images):
    expected = efficientnet_maps(published_timm("efficientnet_b0"), images)
    assert_features_match("efficientnet_b0", "pretrained", images, expected)


@pytest.mark.parametrize("name", ["dinov2_small", "dinov2_small_registers"])
def test_the_published_dinov2(images, name):
    published_file(name, "config.json")
    network = transformers.AutoModel.from_pretrained(published_file(name).parent).eval()
    assert_features_match(name, "pretrained", images, dinov2_maps(network, images, 16))
