"""Lite-Mono's decoder (Zhang et al., CVPR 2023)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import double_bilinear
from jaxdepth.models.decoders.monodepth2 import SigmoidOutputs, SigmoidSettings, joined
from jaxdepth.models.decoders.prediction import Features, Prediction
from jaxdepth.models.decoders.pyramid import at_stride
from jaxdepth.models.encoders.interface import Encoder, level_at
from jaxdepth.models.layers import Conv, ConvElu

_STRIDES = (4, 8, 16)


class LiteMonoDecoder(SigmoidOutputs):
    """Three levels, each half as wide as its feature map, give sigmoids from full size to 1/4."""

    def __init__(self, encoder: Encoder, settings: SigmoidSettings, rngs: nnx.Rngs) -> None:
        super().__init__(settings)
        self.levels = tuple(level_at(encoder, stride) for stride in _STRIDES)
        self.coarsest, channels = encoder.strides[-1], [encoder.channels[n] for n in self.levels]
        widths, skips = [*(count // 2 for count in channels), channels[-1]], (0, *channels)
        self.reduce = nnx.List([ConvElu(widths[n + 1], widths[n], rngs=rngs) for n in range(3)])
        self.merge = nnx.List(
            [ConvElu(widths[n] + skips[n], widths[n], rngs=rngs) for n in range(3)]
        )
        self.heads = nnx.List([Conv(width, 1, 3, reflect=True, rngs=rngs) for width in widths[:3]])

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        maps = [
            at_stride(features, n, self.coarsest, s)
            for n, s in zip(self.levels, _STRIDES, strict=True)
        ]
        x, outputs = maps[-1], []
        for n in reversed(range(3)):
            x = self.merge[n](
                joined(double_bilinear(self.reduce[n](x)), maps[n - 1] if n else None)
            )
            logits = double_bilinear(self.heads[n](x, jnp.float32))[..., 0]
            outputs.append(jax.nn.sigmoid(logits + self.offset))
        return self.prediction(outputs[::-1])
