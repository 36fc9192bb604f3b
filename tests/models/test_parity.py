"""The ported networks against timm and transformers."""

import jax
import numpy as np
import pytest
from flax import nnx

from jaxdepth.data.specs import open_dataset
from jaxdepth.kernels import dispatch
from jaxdepth.models.arrays import Skeleton, arrays_of
from jaxdepth.models.encoders.registry import build_encoder

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def images():
    return open_dataset("synthetic").triplets((96, 160))[0]["frames"][:2] / np.float32(255)


def assert_features_match(name, images, expected, weights="pretrained"):
    """Within 1e-4 of each map's largest value, in plain JAX and in the fast forms."""
    encoder = build_encoder(name, weights, nnx.Rngs(0))
    skeleton, cpu = Skeleton.of(encoder), jax.devices("cpu")[:1]
    arguments = jax.device_put((arrays_of(encoder), images), cpu[0])

    def features(arrays, images):
        return skeleton.build(arrays)(images)

    for function in (jax.jit(features), dispatch.jit(features, cpu)):
        for ours, theirs in zip(function(*arguments), expected, strict=True):
            assert ours.shape == theirs.shape
            assert np.abs(ours - theirs.numpy()).max() < 1e-4 * float(theirs.abs().max())


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_resnet(name, images):
    timm = pytest.importorskip("timm")
    reference = timm.create_model(f"{name}.a1_in1k", pretrained=True, features_only=True).eval()
    with torch.no_grad():
        maps = reference((torch.tensor(images).permute(0, 3, 1, 2) - 0.45) / 0.225)
    assert_features_match(name, images, [x.permute(0, 2, 3, 1) for x in maps])


def standardised(images):
    x = (images - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])
    return torch.tensor(x).permute(0, 3, 1, 2)


def test_efficientnet(images):
    timm = pytest.importorskip("timm")
    reference, maps = timm.create_model("efficientnet_b0.ra_in1k", pretrained=True).eval(), []
    for layer in (*(reference.blocks[n][0].bn1 for n in (1, 2, 3, 5)), reference.bn2):
        layer.register_forward_hook(lambda _, __, y: maps.append(y.permute(0, 2, 3, 1)))
    with torch.no_grad():
        reference(standardised(images))
    assert_features_match("efficientnet_b0", images, maps)


def test_resnet_in_the_transformers_layout(images):
    transformers = pytest.importorskip("transformers")
    reference = transformers.AutoModel.from_pretrained("microsoft/resnet-50").eval()
    x = (torch.tensor(images).permute(0, 3, 1, 2) - 0.45) / 0.225
    with torch.no_grad():
        stages = reference(x, output_hidden_states=True).hidden_states[1:]
        maps = [x.permute(0, 2, 3, 1) for x in (reference.embedder.embedder(x), *stages)]
    assert_features_match("resnet50", images, maps, "microsoft/resnet-50")


def test_dinov2(images):
    transformers = pytest.importorskip("transformers")
    reference = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()
    x = torch.nn.functional.interpolate(standardised(images), (84, 140), mode="bilinear")
    with torch.no_grad():
        layers = reference(x, output_hidden_states=True).hidden_states[3::3]
        maps = [reference.layernorm(layer)[:, 1:].reshape(2, 6, 10, -1) for layer in layers]
    assert_features_match("dinov2_small", images, maps)


@pytest.mark.parametrize(
    ("name", "weights", "registers"),
    [
        ("dinov2_base", "facebook/dinov2-base", 0),
        ("dinov2_small_registers", "facebook/dinov2-with-registers-small", 4),
        ("dinov2_small", "facebook/dinov2-with-registers-small", 4),  # by its config.json
    ],
)
def test_dinov2_on_true_patches(images, name, weights, registers):
    transformers, images = pytest.importorskip("transformers"), images[:, :70, :98]
    reference = transformers.AutoModel.from_pretrained(weights).eval()
    with torch.no_grad():
        layers = reference(standardised(images), output_hidden_states=True).hidden_states[3::3]
        maps = [reference.layernorm(x)[:, 1 + registers :].reshape(2, 5, 7, -1) for x in layers]
    assert_features_match(name, images, maps, weights if name == "dinov2_small" else "pretrained")
