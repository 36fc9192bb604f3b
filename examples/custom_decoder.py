"""A decoder of your own. It fits every encoder and every recipe, and `width` becomes a key.

jaxdepth train examples/custom_decoder.py --data synthetic --workdir run decoder.width=64
"""

from collections.abc import Sequence

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float
from ml_collections import ConfigDict

import jaxdepth
from jaxdepth.extend import Encoder, Prediction


class Probe(nnx.Module):
    """Two layers on the last feature map: how much depth does the encoder know?"""

    def __init__(self, encoder: Encoder, *, width: int = 32, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(encoder.channels[-1], width, rngs=rngs)
        self.head = nnx.Linear(width, 1, kernel_init=nnx.initializers.normal(0.01), rngs=rngs)

    def __call__(
        self,
        features: Sequence[Float[Array, "b _ _ _"]],
        image: Float[Array, "b h w 3"],
        train: bool,
    ) -> Prediction:
        log_depth = self.head(nnx.relu(self.hidden(features[-1])))[..., 0]
        return Prediction([jnp.exp(-log_depth)])


def get_config() -> ConfigDict:
    jaxdepth.extend.add_decoder("probe", Probe)
    return jaxdepth.recipe("regression_dinov2", ["decoder.name=probe"])
