"""The `video` recipe's decoder: relative depth, and apart from it a scale that can learn metres."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import resize
from jaxdepth.models.arrays import ScaleParam
from jaxdepth.models.decoders.fusion import Fusion
from jaxdepth.models.decoders.prediction import Features, Prediction
from jaxdepth.models.encoders.interface import Encoder, Shapes
from jaxdepth.models.layers import ConvElu, Linear, filled, standardise_image
from jaxdepth.runtime.settings import Count, Fraction

_STEM = (16, 32, 32)  # channels at strides 2, 4 and 8
GROUND_ROWS = 0.3  # the share of the visible rows, from the bottom, where the ground is sought


@dataclasses.dataclass(frozen=True)
class ScaledSettings:
    width: Count = 96
    bound: float = 3.0
    ground: Fraction = 0.0
    dense_scale: bool = False  # whether the map's own mean adds to the correction


class ScaledDecoder(nnx.Module):
    """Like the light decoder, with a start that also suits rooms.

    It looks at the image too, through a small stem, since DINOv2's cells are too coarse for edges.
    """

    def __init__(self, encoder: Encoder, settings: ScaledSettings, rngs: nnx.Rngs) -> None:
        self.bound, self.ground = settings.bound, settings.ground
        self.dense_scale = settings.dense_scale
        sizes = zip((3, *_STEM), _STEM, strict=False)
        self.stem = nnx.List([ConvElu(*size, stride=2, rngs=rngs) for size in sizes])
        strides, channels = (2, 4, 8, *encoder.strides), (*_STEM, *encoder.channels)
        self.order = tuple(sorted(range(len(strides)), key=strides.__getitem__))
        both = Shapes(
            strides=tuple(strides[n] for n in self.order),
            channels=tuple(channels[n] for n in self.order),
        )
        self.fusion = Fusion(both, width=settings.width, stride=4, outputs=1, rngs=rngs)
        self.scale_hidden = Linear(encoder.channels[-1], 64, rngs=rngs)
        self.scale_head = Linear(64, 1, rngs=rngs)
        self.scale_head.bias = ScaleParam(filled(1, 0))
        for array in (self.fusion.head.kernel, self.scale_head.kernel):
            array.set_value(filled(array.shape, 0))

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        """Inverse depth of mean one, at half size. It starts with the bottom twice as near."""
        x, maps = standardise_image(image), []
        for conv in self.stem:
            maps.append(x := conv(x))
        maps += features
        residual = self.fusion([maps[n] for n in self.order])[..., 0]
        height, width = 2 * residual.shape[1], 2 * residual.shape[2]
        ramp = 2 ** ((jnp.arange(height)[:, None] + 0.5) / height)
        output = ramp * jnp.exp(self.bound * jnp.tanh(resize(residual, height, width)))
        relative = output / jnp.mean(output, axis=(1, 2), keepdims=True)
        # In training, a wrong distance must not bend relative depth.
        held = jax.lax.stop_gradient(relative) if train else relative
        log_scale = self.log_scale(features, held)
        if self.dense_scale:
            mean = jnp.mean(output, axis=(1, 2)) / jnp.mean(ramp)
            log_scale -= jnp.stack([jnp.zeros_like(mean), jnp.log(mean)], axis=1)
        return Prediction([relative], log_scale=log_scale)

    def log_scale(self, features: Features, relative: Float[Array, "b h w"]) -> Float[Array, "b 2"]:
        """The logarithm of the metres in one unit of relative depth, as a level and a correction.

        Only the correction sees the scene, so the level holds in scenes that training never showed.
        With `ground`, it keeps the road ahead at one distance. Both stay 0 unless they are taught.
        """
        hidden = jax.nn.relu(self.scale_hidden(features[-1])).astype(jnp.float32)
        correction = jnp.sum(jnp.mean(hidden, axis=(1, 2)) * self.scale_head.kernel[:, 0], axis=1)
        level = jnp.broadcast_to(self.scale_head.bias[...], correction.shape)
        if self.ground:
            bottom, margin = math.ceil(self.ground * relative.shape[1]), relative.shape[2] // 4
            road = relative[:, int((1 - GROUND_ROWS) * bottom) : bottom, margin:-margin]
            level += jnp.log(jnp.mean(road, axis=(1, 2)))
        return jnp.stack([level, correction], axis=1)
