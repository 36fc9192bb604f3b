"""Which checkpoints a run keeps, and that their arrays come back as they were saved."""

import contextlib

import jax.numpy as jnp
import numpy as np

from jaxdepth.storage.checkpoints import CheckpointWriter, read_newest, saved_steps
from jaxdepth.storage.formats import FORMAT_VERSION


def items_at(step):
    training = {
        "step": np.array(step),
        "arrays": {"pose.bias": np.float32([step])},
        "optimizer": {"0.mu.depth.bias": np.array([step, 0.5], jnp.bfloat16)},
    }
    return {"model": {"bias": np.float32([-step])}, "training": training}


def test_the_best_the_periodic_and_the_two_newest_are_kept(tmp_path):
    writer = CheckpointWriter(tmp_path, {"format_version": FORMAT_VERSION}, keep_every=4)
    with contextlib.closing(writer):
        for step, abs_rel in {1: 0.3, 2: 0.2, 3: None, 4: 0.5, 5: 0.4, 6: None, 7: 0.4}.items():
            writer.save(step, items_at(step), abs_rel)
    assert saved_steps(tmp_path) == [2, 4, 6, 7]
    np.testing.assert_equal(read_newest(tmp_path), items_at(7))
