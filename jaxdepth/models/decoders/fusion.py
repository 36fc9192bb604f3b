"""Fusing feature maps of any strides into one dense map."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import double
from jaxdepth.models.decoders.prediction import Features
from jaxdepth.models.encoders.interface import FeatureShapes
from jaxdepth.models.layers import Conv, ConvElu


class Fusion(nnx.Module):
    """A light top-down decoder for any encoder, with one 3 x 3 convolution at each scale.

    Args:
        encoder: the shapes of the feature maps. Those finer than `stride` are not used.
        width: the channels down to stride 16. They then halve with each scale, to at least 16.
        stride: that of the result.
        outputs: the channels of the result, which is float32.
        rngs: the source of the initial weights.
    """

    def __init__(
        self, encoder: FeatureShapes, *, width: int, stride: int, outputs: int, rngs: nnx.Rngs
    ) -> None:
        def width_at(scale: int) -> int:
            return min(width, max(16, width * scale // 16))

        coarsest = max(encoder.strides)
        halvings = (coarsest // stride).bit_length()
        self.scales = tuple(coarsest // 2**count for count in range(halvings))
        self.levels = tuple(level for level, scale in enumerate(encoder.strides) if scale >= stride)
        self.strides = encoder.strides
        self.lateral = nnx.List(
            [
                Conv(encoder.channels[level], width_at(encoder.strides[level]), 1, rngs=rngs)
                for level in self.levels
            ]
        )
        self.convs = nnx.List(
            [ConvElu(width_at(scale), width_at(scale // 2), rngs=rngs) for scale in self.scales]
        )
        self.head = Conv(width_at(stride // 2), outputs, 3, reflect=True, rngs=rngs)

    def __call__(self, features: Features) -> Float[Array, "b h w o"]:
        x = None
        for scale, conv in zip(self.scales, self.convs, strict=True):
            summands = [
                lateral(features[level])
                for lateral, level in zip(self.lateral, self.levels, strict=True)
                if self.strides[level] == scale
            ]
            if x is not None:
                summands.append(double(x))
            x = conv(sum(summands[1:], summands[0]))
        assert x is not None
        return self.head(x, jnp.float32)
