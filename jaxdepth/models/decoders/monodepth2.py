"""Monodepth2's decoder, and the bounded inverse depth that MonoViT's shares."""

import dataclasses
import math
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import double, double_bilinear
from jaxdepth.models.decoders.prediction import Features, Prediction
from jaxdepth.models.decoders.pyramid import STRIDES, Pyramid
from jaxdepth.models.encoders.interface import Encoder
from jaxdepth.models.layers import Conv, ConvElu
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.settings import Positive


@dataclasses.dataclass(frozen=True)
class SigmoidSettings:
    min_depth: Positive = 0.1
    max_depth: Positive = 100.0
    initial_depth: Positive = 1 / 5.005  # a sigmoid output of one half

    def __post_init__(self) -> None:
        if not self.min_depth < self.initial_depth < self.max_depth:
            raise InputError(
                "decoder.initial_depth must lie between decoder.min_depth and decoder.max_depth."
            )


@dataclasses.dataclass(frozen=True)
class Monodepth2Settings(SigmoidSettings):
    bilinear: bool = False  # in place of repeating each pixel
    scales: Literal[1, 2, 3, 4] = 4  # that are trained


class SigmoidOutputs(nnx.Module):
    """Inverse depth between two bounds."""

    def __init__(self, settings: SigmoidSettings) -> None:
        self.farthest = 1 / settings.max_depth
        self.span = 1 / settings.min_depth - self.farthest
        start = (1 / settings.initial_depth - self.farthest) / self.span
        self.offset = math.log(start / (1 - start))

    def output(self, head: Conv, x: Float[Array, "b h w c"]) -> Float[Array, "b h w"]:
        return jax.nn.sigmoid(head(x, jnp.float32)[..., 0] + self.offset)

    def prediction(self, outputs: list[Float[Array, "b _ _"]]) -> Prediction:
        return Prediction([self.farthest + self.span * output for output in outputs], outputs)


class SigmoidDecoder(SigmoidOutputs):
    """A decoder from five scales to four sigmoids, from full size to 1/8."""

    def __init__(self, encoder: Encoder, settings: SigmoidSettings, rngs: nnx.Rngs) -> None:
        super().__init__(settings)
        self.pyramid = None if encoder.strides == STRIDES else Pyramid(encoder, rngs=rngs)
        self.channels = (self.pyramid or encoder).channels  # of the five scales

    def scales(self, features: Features) -> Features:
        return self.pyramid(features) if self.pyramid else features


class Monodepth2Decoder(SigmoidDecoder):
    """The U-Net decoder of Godard et al."""

    def __init__(self, encoder: Encoder, settings: Monodepth2Settings, rngs: nnx.Rngs) -> None:
        super().__init__(encoder, settings, rngs)
        channels, self.bilinear, self.trained = self.channels, settings.bilinear, settings.scales
        widths, skips = (16, 32, 64, 128, 256, channels[-1]), (0, *channels)
        levels = range(5)
        self.reduce = nnx.List([ConvElu(widths[i + 1], widths[i], rngs=rngs) for i in levels])
        self.merge = nnx.List([ConvElu(widths[i] + skips[i], widths[i], rngs=rngs) for i in levels])
        self.heads = nnx.List([Conv(width, 1, 3, reflect=True, rngs=rngs) for width in widths[:4]])

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        features = self.scales(features)
        x, outputs = features[-1], []
        for level in reversed(range(5)):
            skip = features[level - 1] if level > 0 else None
            x = self.reduce[level](x)
            x = self.merge[level](
                joined(double_bilinear(x), skip) if self.bilinear else double(x, skip)
            )
            if level < self.trained:
                outputs.append(self.output(self.heads[level], x))
        return self.prediction(outputs[::-1])


def joined(
    x: Float[Array, "b h w c"], skip: Float[Array, "b h w s"] | None
) -> Float[Array, "b h w _"]:
    return x if skip is None else jnp.concatenate([x, skip], axis=-1)
