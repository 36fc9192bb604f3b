"""Monodepth2's decoder (Godard et al., ICCV 2019), and the bounded outputs that others reuse."""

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
from jaxdepth.models.encoders.interface import FeatureShapes
from jaxdepth.models.layers import Conv, ConvElu
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.settings import Positive, setting


@dataclasses.dataclass(frozen=True)
class SigmoidSettings:
    """The settings of a decoder whose outputs are sigmoids."""

    min_depth: Positive = setting(0.1, "The smallest depth that it can predict.")
    max_depth: Positive = setting(100.0, "The largest depth that it can predict.")
    initial_depth: Positive = setting(
        1 / 5.005, "The depth that training starts at. The default is a sigmoid of one half."
    )

    def __post_init__(self) -> None:
        if not self.min_depth < self.initial_depth < self.max_depth:
            raise InputError(
                "decoder.initial_depth must lie between decoder.min_depth and decoder.max_depth."
            )


@dataclasses.dataclass(frozen=True)
class Monodepth2Settings(SigmoidSettings):
    """The settings of the `monodepth2` decoder."""

    bilinear: bool = setting(
        False, "Enlarge bilinearly, in place of repeating each pixel.", optional=True
    )
    scales: Literal[1, 2, 3, 4] = setting(4, "How many of its four outputs learn, finest first.")


class SigmoidOutputs(nnx.Module):
    """The base of decoders that map sigmoids to inverse depth between two bounds."""

    def __init__(self, settings: SigmoidSettings) -> None:
        self.min_inverse_depth = 1 / settings.max_depth
        self.span = 1 / settings.min_depth - self.min_inverse_depth
        initial_output = (1 / settings.initial_depth - self.min_inverse_depth) / self.span
        self.offset = math.log(initial_output / (1 - initial_output))

    def sigmoid(self, logits: Float[Array, "b h w 1"]) -> Float[Array, "b h w"]:
        """Return a sigmoid that stands for `initial_depth` where the logits are 0."""
        return jax.nn.sigmoid(logits[..., 0] + self.offset)

    def prediction(self, outputs: list[Float[Array, "b _ _"]]) -> Prediction:
        """Return the prediction that these sigmoids stand for. The finest comes first."""
        inverse_depths = [self.min_inverse_depth + self.span * output for output in outputs]
        return Prediction(inverse_depths, outputs)


class SigmoidDecoder(SigmoidOutputs):
    """The base of decoders from five scales of features to four sigmoids, from full size to 1/8."""

    def __init__(self, encoder: FeatureShapes, settings: SigmoidSettings, rngs: nnx.Rngs) -> None:
        super().__init__(settings)
        self.pyramid = None if encoder.strides == STRIDES else Pyramid(encoder, rngs=rngs)
        self.channels = (self.pyramid or encoder).channels  # of the five scales

    def five_scales(self, features: Features) -> Features:
        """Return feature maps at strides 2 to 32."""
        return self.pyramid(features) if self.pyramid else features


class Monodepth2Decoder(SigmoidDecoder):
    """A U-Net. Each level reduces the channels, doubles the size, and merges a feature map."""

    def __init__(
        self, encoder: FeatureShapes, settings: Monodepth2Settings, rngs: nnx.Rngs
    ) -> None:
        super().__init__(encoder, settings, rngs)
        self.bilinear = settings.bilinear
        self.trained_scales = settings.scales
        widths = (16, 32, 64, 128, 256, self.channels[-1])
        skips = (0, *self.channels)
        levels = range(5)
        self.reduce = nnx.List([ConvElu(widths[n + 1], widths[n], rngs=rngs) for n in levels])
        self.merge = nnx.List([ConvElu(widths[n] + skips[n], widths[n], rngs=rngs) for n in levels])
        self.heads = nnx.List([Conv(width, 1, 3, reflect=True, rngs=rngs) for width in widths[:4]])

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        *skips, x = self.five_scales(features)
        enlarge = double_bilinear_and_join if self.bilinear else double
        outputs = []
        for level in reversed(range(5)):
            skip = skips[level - 1] if level > 0 else None
            x = self.merge[level](enlarge(self.reduce[level](x), skip))
            if level < self.trained_scales:
                outputs.append(self.sigmoid(self.heads[level](x, jnp.float32)))
        return self.prediction(outputs[::-1])


def double_bilinear_and_join(
    x: Float[Array, "b h w c"], skip: Float[Array, "b 2*h 2*w s"] | None
) -> Float[Array, "b 2*h 2*w _"]:
    """Double the size of `x` bilinearly, and append the channels of `skip`."""
    x = double_bilinear(x)
    return x if skip is None else jnp.concatenate([x, skip], axis=-1)
