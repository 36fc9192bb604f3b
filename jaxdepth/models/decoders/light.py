"""The `light` decoder, which the `fast` recipe uses."""

import dataclasses

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import resize
from jaxdepth.models.decoders.fusion import Fusion
from jaxdepth.models.decoders.prediction import Features, Prediction
from jaxdepth.models.encoders.interface import FeatureShapes
from jaxdepth.models.layers import filled
from jaxdepth.runtime.settings import Count, Fraction, setting


@dataclasses.dataclass(frozen=True)
class LightSettings:
    """The settings of the `light` decoder."""

    width: Count = setting(96, "The number of channels at the coarsest scales.")
    horizon: Fraction = setting(
        0.4, "Where the initial ground plane ends, as a fraction of the height from the top."
    )
    bound: float = setting(
        1.5, "How far the logarithm of inverse depth may move from the ground plane."
    )


class LightDecoder(nnx.Module):
    """Predicts inverse depth of mean one at half size, as a bounded change to a ground plane.

    Starting from a plausible road saves hundreds of steps, and the bound keeps that start stable.
    """

    def __init__(self, encoder: FeatureShapes, settings: LightSettings, rngs: nnx.Rngs) -> None:
        self.horizon = settings.horizon
        self.bound = settings.bound
        self.fusion = Fusion(encoder, width=settings.width, stride=4, outputs=1, rngs=rngs)
        self.fusion.head.kernel.set_value(filled(self.fusion.head.kernel.shape, 0))

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        residual = self.fusion(features)[..., 0]
        height = 2 * residual.shape[1]
        width = 2 * residual.shape[2]
        rows = (jnp.arange(height)[:, None] + 0.5) / height
        ground = jnp.maximum(rows - self.horizon, 0) + 0.1
        output = ground * jnp.exp(self.bound * jnp.tanh(resize(residual, height, width)))
        return Prediction([output / jnp.mean(output, axis=(1, 2), keepdims=True)])
