"""The benchmark's PyTorch baseline is also an independent check of the whole Monodepth2 step."""

import os

import jax
import pytest
from commands import ROOT

from jaxdepth.kernels import dispatch

pytestmark = pytest.mark.slow

pytest.importorskip("torch")


def test_loss_and_gradient_equal_pytorchs(tmp_path, monkeypatch):
    dispatch.describe(jax.devices()[:1])  # loads the kernels, before a side moves to an empty cache
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    for name in ("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR"):  # each side sets one
        monkeypatch.setenv(name, os.environ["XDG_CACHE_HOME"])
    import jax_side
    import torch_side

    ours = jax_side.Side(tmp_path, "monodepth2", ["batch_size=2", "height=64", "width=192"])
    ours.write_start()
    loss = ours.first_step()["loss"]
    ours.write_gradients()
    theirs = torch_side.Side(tmp_path, gpu=False, precision="float32").first_step()
    assert theirs["loss"] == pytest.approx(loss, rel=1e-4)
    assert theirs["gradient_difference"] < 0.03
