"""The `mobile` decoder, which uses only operations that every runtime has in int8."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import double_bilinear, resize
from jaxdepth.models.decoders.prediction import Features, Prediction
from jaxdepth.models.decoders.pyramid import image_size
from jaxdepth.models.encoders.interface import FeatureShapes, level_at
from jaxdepth.models.layers import Conv, ConvNorm, filled
from jaxdepth.runtime.settings import Count, Positive, setting

_STRIDES = (32, 16, 8, 4)


@dataclasses.dataclass(frozen=True)
class MobileSettings:
    """The settings of the `mobile` decoder."""

    width: Count = setting(
        128, "The number of channels at strides 32 and 16. It halves with each finer stride."
    )
    initial_depth: Positive = setting(3.0, "The depth that training starts at, in metres.")


class MobileDecoder(nnx.Module):
    """A feature pyramid that gives log depth at a quarter of the size.

    Its coarsest stage also sees the image's mean feature, which tells the size of the scene.
    """

    def __init__(self, encoder: FeatureShapes, settings: MobileSettings, rngs: nnx.Rngs) -> None:
        self.levels = tuple(level_at(encoder, stride) for stride in _STRIDES)
        self.coarsest_stride = encoder.strides[-1]
        self.initial_depth = settings.initial_depth
        channels = [encoder.channels[level] for level in self.levels]
        widths = [max(settings.width * min(stride, 16) // 16, 16) for stride in _STRIDES]

        self.context = Conv(channels[0], widths[0], 1, rngs=rngs)
        self.lateral = nnx.List(
            [
                Conv(inputs, outputs, 1, rngs=rngs)
                for inputs, outputs in zip(channels, widths, strict=True)
            ]
        )
        self.stages = nnx.List(
            [
                ConvNorm(inputs, outputs, 3, 1, rngs)
                for inputs, outputs in itertools.pairwise([*widths, widths[-1]])
            ]
        )
        self.head = Conv(widths[-1], 1, 3, rngs=rngs)
        self.head.kernel.set_value(filled(self.head.kernel.shape, 0))

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        height, width = image_size(features, self.coarsest_stride)
        x = self.context(jnp.mean(features[self.levels[0]], (1, 2), keepdims=True))
        for index, (level, stride) in enumerate(zip(self.levels, _STRIDES, strict=True)):
            skip = resize(self.lateral[index](features[level]), height // stride, width // stride)
            if index > 0:
                x = double_bilinear(x)
            x = self.stages[index](jax.nn.relu(skip + x), train)
        log_depth = jnp.clip(self.head(x, jnp.float32)[..., 0], -10, 10)
        return Prediction([jnp.exp(-log_depth) / self.initial_depth])
