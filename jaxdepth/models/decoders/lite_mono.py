"""Lite-Mono's decoder (Zhang et al., CVPR 2023)."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import double_bilinear
from jaxdepth.models.decoders.monodepth2 import (
    SigmoidOutputs,
    SigmoidSettings,
    double_bilinear_and_join,
)
from jaxdepth.models.decoders.prediction import Features, Prediction
from jaxdepth.models.decoders.pyramid import at_strides
from jaxdepth.models.encoders.interface import FeatureShapes, level_at
from jaxdepth.models.layers import Conv, ConvElu

_STRIDES = (4, 8, 16)


class LiteMonoDecoder(SigmoidOutputs):
    """Three levels, each half as wide as its feature map, give sigmoids from full size to 1/4."""

    def __init__(self, encoder: FeatureShapes, settings: SigmoidSettings, rngs: nnx.Rngs) -> None:
        super().__init__(settings)
        self.levels = tuple(level_at(encoder, stride) for stride in _STRIDES)
        self.coarsest_stride = encoder.strides[-1]
        channels = [encoder.channels[level] for level in self.levels]
        widths = [*(count // 2 for count in channels), channels[-1]]
        skips = (0, *channels)
        levels = range(3)
        self.reduce = nnx.List([ConvElu(widths[n + 1], widths[n], rngs=rngs) for n in levels])
        self.merge = nnx.List([ConvElu(widths[n] + skips[n], widths[n], rngs=rngs) for n in levels])
        self.heads = nnx.List([Conv(width, 1, 3, reflect=True, rngs=rngs) for width in widths[:3]])

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        *skips, x = at_strides(features, self.levels, _STRIDES, self.coarsest_stride)
        outputs = []
        for level in reversed(range(3)):
            skip = skips[level - 1] if level > 0 else None
            x = self.merge[level](double_bilinear_and_join(self.reduce[level](x), skip))
            outputs.append(self.sigmoid(double_bilinear(self.heads[level](x, jnp.float32))))
        return self.prediction(outputs[::-1])
