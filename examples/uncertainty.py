"""A network with a second output, its uncertainty, which has its own term and its own metric.

python examples/uncertainty.py nyu:/data/nyu run steps=500
jaxdepth evaluate run --data nyu:/data/nyu --extend examples/uncertainty.py
"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float
from ml_collections import ConfigDict

import jaxdepth
from jaxdepth.extend import Encoder, Example, Inputs, Prediction, Term


class DepthAndSigma(nnx.Module):
    """Predicts log depth, and `sigma`: how far off it expects that to be."""

    def __init__(self, encoder: Encoder, *, width: int = 64, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Conv(encoder.channels[-1], width, (3, 3), rngs=rngs)
        self.head = nnx.Linear(width, 2, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(
        self, features: Sequence[Array], image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        maps = self.head(nnx.relu(self.hidden(features[-1])))
        log_depth = maps[..., 0]
        sigma = nnx.softplus(maps[..., 1]) + 0.01
        return Prediction([jnp.exp(-log_depth)], extras={"sigma": sigma})


def laplace(x: Inputs) -> Float[Array, " b"]:
    """Return the labels' negative log-likelihood. It trains `sigma`, and leaves depth alone."""
    label = x.batch["depth"]
    labelled = label > 0
    depth = jax.image.resize(jax.lax.stop_gradient(x.outputs["depth"]), label.shape, "bilinear")
    sigma = jax.image.resize(x.outputs["sigma"], label.shape, "bilinear")
    error = jnp.abs(jnp.log(jnp.where(labelled, label, depth) / depth))
    costs = error / sigma + jnp.log(sigma)
    return costs.sum(axis=(1, 2), where=labelled) / jnp.maximum(labelled.sum(axis=(1, 2)), 1)


def within_sigma(outputs: Mapping[str, np.ndarray], example: Example) -> float:
    """Return the fraction of the labels within one `sigma`. For Laplace errors that is 0.63."""
    labelled = example["depth"] > 0
    errors = np.abs(np.log(outputs["depth"][labelled] / example["depth"][labelled]))
    return float(np.mean(errors < outputs["sigma"][labelled]))


def get_config() -> ConfigDict:
    jaxdepth.extend.add_decoder("with_sigma", DepthAndSigma)
    jaxdepth.extend.add_term("laplace", Term(laplace, needs=["depth"]))
    jaxdepth.extend.add_metric("within_sigma", within_sigma)
    return jaxdepth.recipe("regression_dinov2", ["decoder.name=with_sigma", "loss.laplace=1"])


if __name__ == "__main__":
    data, workdir, *overrides = sys.argv[1:]
    model = jaxdepth.train(jaxdepth.recipe(__file__, overrides), data, workdir)
    print(f"Within one sigma: {jaxdepth.evaluate(model, data)['within_sigma']:.3f}")
    jaxdepth.export(workdir, "onnx", Path(workdir, "model.onnx"))  # it gives `sigma` too
