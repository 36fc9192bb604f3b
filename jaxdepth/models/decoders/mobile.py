"""The `student` recipe's decoder: only operations that every runtime has in int8."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import double_bilinear, resize
from jaxdepth.models.decoders.prediction import Features, Prediction
from jaxdepth.models.encoders.interface import Encoder, level_at
from jaxdepth.models.encoders.resnet import ConvNorm
from jaxdepth.models.layers import Conv, filled
from jaxdepth.runtime.settings import Count, Positive

_STRIDES = (32, 16, 8, 4)


@dataclasses.dataclass(frozen=True)
class MobileSettings:
    width: Count = 128  # at strides 32 and 16; it halves with each finer one
    initial_depth: Positive = 3.0


class MobileDecoder(nnx.Module):
    """A feature pyramid that gives log depth at a quarter of the size.

    Its coarsest stage also sees the image's mean feature, which tells the size of the scene.
    """

    def __init__(self, encoder: Encoder, settings: MobileSettings, rngs: nnx.Rngs) -> None:
        self.levels = tuple(level_at(encoder, stride) for stride in _STRIDES)
        self.coarsest, self.initial_depth = encoder.strides[-1], settings.initial_depth
        widths = [max(settings.width * min(stride, 16) // 16, 16) for stride in (*_STRIDES, 4)]
        channels = [encoder.channels[level] for level in self.levels]
        self.context = Conv(channels[0], widths[0], 1, rngs=rngs)
        self.lateral = nnx.List(
            [Conv(c, w, 1, rngs=rngs) for c, w in zip(channels, widths, strict=False)]
        )
        self.stages = nnx.List([ConvNorm(*pair, 3, 1, rngs) for pair in itertools.pairwise(widths)])
        self.head = Conv(widths[-1], 1, 3, rngs=rngs)
        self.head.kernel.set_value(filled(self.head.kernel.shape, 0))

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        height, width = (self.coarsest * side for side in features[-1].shape[1:3])
        x = self.context(jnp.mean(features[self.levels[0]], (1, 2), keepdims=True))
        for n, (level, stride) in enumerate(zip(self.levels, _STRIDES, strict=True)):
            skip = resize(self.lateral[n](features[level]), height // stride, width // stride)
            x = self.stages[n](jax.nn.relu(skip + (double_bilinear(x) if n else x)), train)
        logarithm = jnp.clip(self.head(x, jnp.float32)[..., 0], -10, 10)
        return Prediction([jnp.exp(-logarithm) / self.initial_depth])
