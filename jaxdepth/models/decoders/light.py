"""The `fast` recipe's decoder."""

import dataclasses

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import resize
from jaxdepth.models.decoders.fusion import Fusion
from jaxdepth.models.decoders.prediction import Features, Prediction
from jaxdepth.models.encoders.interface import Encoder
from jaxdepth.models.layers import filled
from jaxdepth.runtime.settings import Count, Fraction


@dataclasses.dataclass(frozen=True)
class LightSettings:
    width: Count = 96
    horizon: Fraction = 0.4
    bound: float = 1.5


class LightDecoder(nnx.Module):
    """Predicts inverse depth of mean one at half size, as a bounded change to a ground plane.

    Starting from a plausible road saves hundreds of steps, and the bound keeps that start stable.
    """

    def __init__(self, encoder: Encoder, settings: LightSettings, rngs: nnx.Rngs) -> None:
        self.horizon, self.bound = settings.horizon, settings.bound
        self.fusion = Fusion(encoder, width=settings.width, stride=4, outputs=1, rngs=rngs)
        self.fusion.head.kernel.set_value(filled(self.fusion.head.kernel.shape, 0))

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        residual = self.fusion(features)[..., 0]
        height, width = 2 * residual.shape[1], 2 * residual.shape[2]
        rows = (jnp.arange(height)[:, None] + 0.5) / height
        ground = jnp.maximum(rows - self.horizon, 0) + 0.1
        output = ground * jnp.exp(self.bound * jnp.tanh(resize(residual, height, width)))
        return Prediction([output / jnp.mean(output, axis=(1, 2), keepdims=True)])
