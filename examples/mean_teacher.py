"""A student whose teacher is the moving average of its own weights (Tarvainen and Valpola, 2017).

The student sees degraded images, and must agree with what the teacher makes of the clean ones. That
needs no labels, so here only one frame in eight keeps its label.

python examples/mean_teacher.py nyu:/data/nyu run steps=500
"""

import sys

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

import jaxdepth
from jaxdepth.extend import Example, Inputs, Source, Term


class WithoutLabels(Source):
    """The images of some frames, and nothing else."""

    def __init__(self, frames: Source) -> None:
        self.frames = frames

    def __len__(self) -> int:
        return len(self.frames)

    def read(self, index: int, rng: np.random.Generator) -> Example:
        return Example({"image": self.frames[index]["image"]})


def agreement(x: Inputs) -> Float[Array, " b"]:
    """Return the distance in log depth to the teacher. No gradient reaches `x.average`."""
    return jnp.abs(jnp.log(x.prediction.depth / x.average.depth)).mean(axis=(1, 2))


def get_config() -> ConfigDict:
    jaxdepth.extend.add_term("agreement", Term(agreement, needs=["average"]))
    config = jaxdepth.recipe("regression_dinov2")
    config.loss.agreement = 1.0
    config.optimizer.ema = 0.99
    config.augment.degrade = 0.5
    return config


if __name__ == "__main__":
    data, workdir, *overrides = sys.argv[1:]
    frames = jaxdepth.examples(data, "train")
    # Each source teaches the terms that it has the fields for, so the second teaches `agreement`.
    sources = [frames.take(range(0, len(frames), 8)), WithoutLabels(frames)]
    teacher = jaxdepth.train(jaxdepth.recipe(__file__, overrides), sources, workdir)
    print(f"AbsRel {jaxdepth.evaluate(teacher, data)['abs_rel']:.4f}")
