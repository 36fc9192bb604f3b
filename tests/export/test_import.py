"""Published checkpoints, against PyTorch networks that have their key layout."""

import argparse
import os
import sys

import numpy as np
import pytest
from commands import ROOT, SMALL
from fake_kitti import view
from flax import nnx

import jaxdepth
from jaxdepth.formats.images import resize_image
from jaxdepth.models.encoders.registry import build_encoder
from jaxdepth.models.published import read_pth
from jaxdepth.training.config.schema import typed
from jaxdepth.training.starting import new_networks

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")
nn, F = torch.nn, torch.nn.functional
sys.path.insert(0, str(ROOT / "benchmarks"))
import torch_monovit as reference  # noqa: E402

IMAGE = resize_image(view(0)[0], (64, 96))
X = torch.tensor(IMAGE).permute(2, 0, 1)[None] / 255
SIZE = {"height": 64, "width": 96, "use_stereo": False}


def lively(network, gain=1.1):
    """Larger kernels, and vectors off their defaults, so that every tensor counts."""
    with torch.no_grad():
        for name, tensor in network.state_dict().items():
            if name.endswith("running_var"):
                tensor.uniform_(0.8, 2)
            elif tensor.ndim == 1:
                tensor += 0.1 * torch.randn_like(tensor)
            elif tensor.ndim and "resnet" not in type(network).__module__:
                tensor.normal_(0, gain / tensor[0].numel() ** 0.5)
    return network.eval()


def assert_predicts(model, sigmoid):
    expected = 1 / (0.01 + 9.99 * sigmoid[0, 0].detach().numpy())
    assert expected.std() > 0.02 * expected.mean()
    np.testing.assert_allclose(jaxdepth.load(model).predict(IMAGE), expected, rtol=3e-4)


def resnet_features(network, x):
    features = [network.bn1(network.conv1((x - 0.45) / 0.225)).relu()]
    x = network.maxpool(features[0])
    return features + [x := getattr(network, f"layer{n}")(x) for n in (1, 2, 3, 4)]


@pytest.fixture(scope="module")
def monodepth2():
    """The four files' contents, the depth sigmoid, and the motion's six numbers."""
    torch.manual_seed(0)
    encoder, pose_encoder = (torchvision.models.resnet18() for _ in range(2))
    pose_encoder.conv1 = nn.Conv2d(6, 64, 7, 2, 3, bias=False)
    inputs, outputs = (
        (512, 512, 256, 256, 128, 128, 64, 96, 32, 16),
        np.repeat(256 >> np.arange(5), 2),
    )
    heads = [reference.mirrored(16 << n, 1) for n in range(4)]
    decoder = lively(nn.ModuleList([*map(reference.conv_elu, inputs, outputs.tolist()), *heads]))
    sizes = ((512, 256, 1), (256, 256, 3), (256, 256, 3), (256, 12, 1))
    pose = lively(nn.ModuleList(nn.Conv2d(*size, padding="same") for size in sizes))

    *skips, x = resnet_features(lively(encoder), X)
    for n in range(5):
        x = F.interpolate(decoder[2 * n](x), scale_factor=2)
        x = decoder[2 * n + 1](torch.cat([x, *skips[::-1][n : n + 1]], 1))
    y = resnet_features(lively(pose_encoder), torch.cat([X, X.flip(3)], 1))[-1]
    motion = 0.01 * pose[3](pose[2](pose[1](pose[0](y).relu()).relu()).relu()).mean((2, 3))[0, :6]
    files = {
        "encoder.pth": {**encoder.state_dict(prefix="encoder."), **SIZE},
        "depth.pth": decoder.state_dict(prefix="decoder."),
        "pose_encoder.pth": pose_encoder.state_dict(prefix="encoder."),
        "pose.pth": pose.state_dict(prefix="net."),
    }
    return files, decoder[10](x).sigmoid(), motion.detach().numpy()


def save(files, folder, **options):
    for name, content in files.items():
        torch.save(content, folder / name, **options)
    return folder


def test_monodepth2_predicts_as_in_pytorch_and_training_can_start_from_it(
    cli, monodepth2, tmp_path
):
    files, sigmoid, motion = monodepth2
    model = tmp_path / "out" / "my model.safetensors"
    save(files, tmp_path, _use_new_zipfile_serialization=False)  # the published files are this old
    assert "non-commercial" in cli("import", "monodepth2", tmp_path, "--out", model)
    assert_predicts(model, sigmoid)

    settings = [*SMALL, f"start_from={model}", "encoder.weights=absent", "pose.weights=absent"]
    networks = new_networks(typed(jaxdepth.recipe("structure_resnet18", settings)), print)
    image = IMAGE[None] / np.float32(255)
    found = nnx.jit(lambda pose: pose(image, image[:, :, ::-1]))(networks.pose)
    np.testing.assert_allclose(found[0, :3, 3], motion[3:], rtol=1e-3)
    head = files["depth.pth"]["decoder.10.conv.bias"]
    np.testing.assert_array_equal(networks.depth.decoder.heads[0].bias[...], head)

    words = ("--data", "synthetic", "--workdir", tmp_path / "run", *settings)
    assert "set decoder.min_depth=0.1" in cli(
        "train", "monodepth2", *words, "decoder.min_depth=0.05", status=1
    )
    assert "set encoder.name=resnet18" in cli("train", "fast", *words, status=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"decoder.3.conv.conv.bias": None},
            "depth.pth lacks the tensor 'decoder.3.conv.conv.bias'",
        ),
        ({"decoder.14.conv.bias": torch.zeros(1)}, "extra tensor 'decoder.14.conv.bias'"),
        ({"decoder.10.conv.weight": torch.zeros(1, 8, 3, 3)}, "(1, 8, 3, 3), not (1, 16, 3, 3)"),
        ({"decoder.0.conv.conv.bias": os.getcwd}, "not safe to load"),
    ],
)
def test_a_wrong_tensor_stops_the_import_by_name(cli, monodepth2, tmp_path, change, message):
    depth = {k: v for k, v in (monodepth2[0]["depth.pth"] | change).items() if v is not None}
    save({"encoder.pth": monodepth2[0]["encoder.pth"], "depth.pth": depth}, tmp_path)
    assert message in cli("import", "monodepth2", tmp_path, "--out", tmp_path / "m", status=1)
    assert not (tmp_path / "m").exists()


@pytest.fixture(scope="module")
def monovit():
    torch.manual_seed(0)
    encoder = lively(reference.MPViT())
    with torch.no_grad():
        for name, tensor in encoder.named_parameters():
            tensor *= 0.3 if "factoratt_crpe.proj.weight" in name or "cpe" in name else 1
    return encoder, lively(reference.Decoder(encoder.channels), 1.5)


def test_the_reference_has_the_published_sizes(monovit):
    counts = [sum(p.numel() for p in network.parameters()) for network in monovit]
    assert counts == [22_603_400, 5_266_708]


def test_monovit_predicts_as_in_pytorch_from_either_layout(cli, monovit, tmp_path):
    encoder, decoder = monovit
    files = {"encoder.pth": encoder.state_dict() | SIZE, "depth.pth": decoder.state_dict()}
    cli("import", "monovit", save(files, tmp_path), "--out", tmp_path / "two")
    sigmoids = decoder(features := encoder(X))
    assert_predicts(tmp_path / "two", sigmoids[0])
    settings = [*SMALL, f"start_from={tmp_path / 'two'}", "pose.method=alignment"]
    network = new_networks(typed(jaxdepth.recipe("monovit", settings)), print).depth
    inside = nnx.jit(lambda n, x: [*(maps := n.encoder(x)), *n.decoder(maps, x, False).outputs])
    found = inside(network, IMAGE[None] / np.float32(255))  # in plain JAX, at every scale
    for ours, theirs in zip(found, features + sigmoids, strict=True):
        theirs = theirs.detach().permute(0, 2, 3, 1).reshape(ours.shape).numpy()
        assert np.abs(ours - theirs).max() < 1e-3 * theirs.std()

    (tmp_path / "encoder.pth").unlink()
    both = nn.ModuleDict({"encoder": encoder, "decoder": decoder}).state_dict(prefix="module.")
    words = ("import", "monovit", save({"depth.pth": both}, tmp_path), "--out", tmp_path / "one")
    assert "--size HEIGHT WIDTH" in cli(*words, status=1)
    cli(*words, "--size", 64, 96)
    assert (tmp_path / "one").read_bytes() == (tmp_path / "two").read_bytes()


def test_mpvit_loads_its_imagenet_file(tmp_path):
    tensors = reference.MPViT((64, 96, 176, 216), (1, 2, 4, 1), 2).state_dict()
    head = nn.Linear(216, 1000).state_dict(prefix="cls_head.cls.")
    file = save({"mpvit_tiny.pth": {"model": tensors | head}}, tmp_path) / "mpvit_tiny.pth"
    found = build_encoder("mpvit_tiny", str(file), nnx.Rngs(0)).stages[2].layers["fc1_kernel"]
    expected = tensors["mhca_stages.2.mhca_blks.1.MHCA_layers.3.mlp.fc1.weight"]
    np.testing.assert_array_equal(found[1, 3], expected.T)
    with pytest.raises(jaxdepth.InputError, match=r"mhca_stages\.0.*has shape"):
        build_encoder("mpvit_xsmall", str(file), nnx.Rngs(0))
    with pytest.raises(jaxdepth.InputError, match=r"Download mpvit_tiny\.pth"):
        build_encoder("mpvit_tiny", "pretrained", nnx.Rngs(0))


def test_a_training_scripts_checkpoint_is_read_but_not_by_a_pytorch_that_could_run_code(
    tmp_path, monkeypatch
):
    stored = {"model": {"a": torch.ones(2)}, "args": argparse.Namespace(lr=0.1), "epoch": 3}
    torch.save(stored, tmp_path / "a.pth")
    assert read_pth(tmp_path / "a.pth")["a"].tolist() == [1, 1]
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    with pytest.raises(jaxdepth.InputError, match=r"needs PyTorch 2\.10"):
        read_pth(tmp_path / "a.pth")
