"""An encoder of your own. A model stores no code, so later commands need this file too.

jaxdepth train examples/custom_encoder.py --data synthetic --workdir run steps=100
jaxdepth evaluate run --data synthetic --extend examples/custom_encoder.py
"""

from flax import nnx
from jaxtyping import Array, Float
from ml_collections import ConfigDict

import jaxdepth


class Tiny(nnx.Module):
    """From RGB in [0, 1] to a list of feature maps, finest first."""

    channels = (16,)
    strides = (4,)

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        self.conv = nnx.Conv(3, 16, (8, 8), strides=4, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(16, momentum=0.9, rngs=rngs)

    def __call__(
        self, image: Float[Array, "b h w 3"], train: bool = False
    ) -> list[Float[Array, "b _ _ _"]]:
        x = self.norm(self.conv(image - 0.5), use_running_average=not train)
        return [nnx.silu(x).astype(image.dtype)]


def get_config() -> ConfigDict:
    jaxdepth.extend.add_encoder("tiny", Tiny)
    config = jaxdepth.recipe("regression")
    config.encoder.update(name="tiny", weights="random", frozen=False)
    return config
