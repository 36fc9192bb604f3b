"""Decoders from an encoder's features to dense maps."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import double, resize
from jaxdepth.models.encoders import Encoder
from jaxdepth.models.layers import Conv, ConvElu, filled
from jaxdepth.models.pyramid import STRIDES, Pyramid

Features = Sequence[Float[Array, "b _ _ _"]]


class SigmoidDecoder(nnx.Module):
    """A decoder from five scales to four sigmoids, from full size to 1/8."""

    def prepare(
        self,
        encoder: Encoder,
        rngs: nnx.Rngs,
        *,
        min_depth: float,
        max_depth: float,
        initial_depth: float,
    ) -> tuple[int, ...]:
        """Sets the depth range. Returns the channels of the five scales."""
        self.farthest, self.span = 1 / max_depth, 1 / min_depth - 1 / max_depth
        start = (1 / initial_depth - self.farthest) / self.span
        self.offset = math.log(start / (1 - start))
        self.pyramid = None if encoder.strides == STRIDES else Pyramid(encoder, rngs=rngs)
        return (self.pyramid or encoder).channels

    def scales(self, features: Features) -> Features:
        return self.pyramid(features) if self.pyramid else features

    def output(self, head: Conv, x: Float[Array, "b h w c"]) -> Float[Array, "b h w"]:
        return jax.nn.sigmoid(head(x, jnp.float32)[..., 0] + self.offset)

    def inverse_depth(self, output: Float[Array, "b h w"]) -> Float[Array, "b h w"]:
        return self.farthest + self.span * output


class Monodepth2Decoder(SigmoidDecoder):
    """The U-Net decoder of Godard et al."""

    def __init__(self, encoder: Encoder, *, rngs: nnx.Rngs, **depths: float) -> None:
        channels = self.prepare(encoder, rngs, **depths)
        widths, skips = (16, 32, 64, 128, 256, channels[-1]), (0, *channels)
        levels = range(5)
        self.reduce = nnx.List([ConvElu(widths[i + 1], widths[i], rngs=rngs) for i in levels])
        self.merge = nnx.List([ConvElu(widths[i] + skips[i], widths[i], rngs=rngs) for i in levels])
        self.heads = nnx.List([Conv(width, 1, 3, reflect=True, rngs=rngs) for width in widths[:4]])

    def __call__(self, features: Features) -> list[Float[Array, "b _ _"]]:
        features = self.scales(features)
        x, outputs = features[-1], []
        for level in reversed(range(5)):
            skip = features[level - 1] if level > 0 else None
            x = self.merge[level](double(self.reduce[level](x), skip))
            if level < 4:
                outputs.append(self.output(self.heads[level], x))
        return outputs[::-1]


class FusionDecoder(nnx.Module):
    """A light top-down decoder for any encoder: one 3 x 3 convolution at each scale.

    It has `width` channels down to stride 16, then halves them with each scale, to at least 16.
    """

    def __init__(
        self, encoder: Encoder, *, width: int, stride: int, outputs: int, rngs: nnx.Rngs
    ) -> None:
        def width_at(scale: int) -> int:
            return min(width, max(16, width * scale // 16))

        self.strides = encoder.strides
        coarsest = max(self.strides)
        self.scales = tuple(coarsest >> n for n in range((coarsest // stride).bit_length()))
        used = [(c, s) for c, s in zip(encoder.channels, self.strides, strict=True) if s >= stride]
        self.lateral = nnx.List([Conv(c, width_at(s), 1, rngs=rngs) for c, s in used])
        self.convs = nnx.List(
            [ConvElu(width_at(s), width_at(s // 2), rngs=rngs) for s in self.scales]
        )
        self.head = Conv(width_at(stride // 2), outputs, 3, reflect=True, rngs=rngs)

    def __call__(self, features: Features) -> Float[Array, "b h w o"]:
        used = list(zip(self.strides, features, strict=True))[-len(self.lateral) :]
        x = None
        for scale, conv in zip(self.scales, self.convs, strict=True):
            inputs = [
                side(f) for side, (s, f) in zip(self.lateral, used, strict=True) if s == scale
            ]
            inputs += [] if x is None else [double(x)]
            x = conv(sum(inputs[1:], inputs[0]))
        assert x is not None
        return self.head(x, jnp.float32)


class LightDecoder(nnx.Module):
    """Predicts inverse depth of mean one at half size, as a bounded change to a ground plane.

    Starting from a plausible road saves hundreds of steps, and the bound keeps that start stable.
    """

    def __init__(
        self, encoder: Encoder, *, width: int, horizon: float, bound: float, rngs: nnx.Rngs
    ) -> None:
        self.horizon, self.bound = horizon, bound
        self.fusion = FusionDecoder(encoder, width=width, stride=4, outputs=1, rngs=rngs)
        self.fusion.head.kernel.set_value(filled(self.fusion.head.kernel.shape, 0))

    def __call__(self, features: Features) -> list[Float[Array, "b _ _"]]:
        residual = self.fusion(features)[..., 0]
        height, width = 2 * residual.shape[1], 2 * residual.shape[2]
        rows = (jnp.arange(height)[:, None] + 0.5) / height
        ground = jnp.maximum(rows - self.horizon, 0) + 0.1
        output = ground * jnp.exp(self.bound * jnp.tanh(resize(residual, height, width)))
        return [output / jnp.mean(output, axis=(1, 2), keepdims=True)]

    def inverse_depth(self, output: Float[Array, "b h w"]) -> Float[Array, "b h w"]:
        return output
