"""The checkpoints of the methods that the structure-centric paper compares itself with."""

import shutil
import sys

import numpy as np
import pytest
from commands import ROOT
from fake_kitti import view

import jaxdepth
from jaxdepth.formats.images import resize_image
from jaxdepth.models.published import read_pth

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
sys.path.insert(0, str(ROOT / "benchmarks"))
import published_networks  # noqa: E402

IMAGE = resize_image(view(0)[0], (64, 96))


class Settings(dict):
    """What a trainer pickles beside its tensors."""


def save(files, folder):
    for name, tensors in files.items():
        content = dict(tensors)
        if name.endswith(".ckpt"):
            content = {"state_dict": content, "config": Settings(rate=Settings(depth=0.1))}
        torch.save(content, folder / name)


@pytest.mark.parametrize(
    "kind", ["sc_depth", "sgdepth", "dynadepth", "hr_depth", "lite_mono", "packnet"]
)
def test_each_predicts_as_in_pytorch_and_refuses_a_wrong_key_by_name(cli, kind, tmp_path):
    torch.manual_seed(0)
    files, expected = getattr(published_networks, kind)(
        torch.tensor(IMAGE).permute(2, 0, 1)[None] / 255
    )
    save(files, tmp_path)
    words = ("import", kind, tmp_path, "--size", 64, 96, "--out")
    assert "licen" in cli(*words, tmp_path / "model")
    model = jaxdepth.load(tmp_path / "model")
    assert expected.std() > 0.02 * expected.mean()
    np.testing.assert_allclose(model.predict(IMAGE), expected[0, 0], rtol=2e-3)
    assert model.metric == (kind in ("dynadepth", "packnet"))

    tensors = next(iter(files.values()))
    key = next(iter(tensors))
    tensors[f"{key}s"] = tensors.pop(key)
    save(files, tmp_path)
    assert key in cli(*words, tmp_path / "wrong", status=1)
    assert not (tmp_path / "wrong").exists()
    shutil.rmtree(tmp_path)  # PackNet's files take a gigabyte


def test_nothing_in_a_trainers_checkpoint_is_called(tmp_path):
    class Copy:
        def __reduce__(self):
            return shutil.copy, (__file__, str(tmp_path / "called"))

    torch.save({"state_dict": {"a": torch.ones(2)}, "callback": Copy()}, tmp_path / "a.ckpt")
    assert read_pth(tmp_path / "a.ckpt", "state_dict")["a"].tolist() == [1, 1]
    assert not (tmp_path / "called").exists()
