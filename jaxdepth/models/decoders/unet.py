"""The decoder of the robust-regression paper, for any encoder."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import double_bilinear
from jaxdepth.models.decoders.prediction import Features, Prediction
from jaxdepth.models.encoders.interface import Encoder
from jaxdepth.models.layers import BatchNorm, Conv, Linear
from jaxdepth.runtime.settings import Positive

_WIDTHS = {32: 672, 16: 240, 8: 144, 4: 32, 2: 32}  # by the stride of a stage's input
_NEAREST, _FARTHEST = 1e-3, 1e4  # metres


@dataclasses.dataclass(frozen=True)
class UnetSettings:
    output: Literal["auto", "linear", "log"] = "auto"  # `config` makes "auto" one of the others
    initial_depth: Positive = 3.0
    normalise: bool = True
    context: bool = False


class UnetDecoder(nnx.Module):
    """Stages of convolution, normalisation, ReLU and bilinear doubling, to metres at full size.

    It starts at the encoder's coarsest stride. Every feature map down to stride 4 joins the stage
    of its size. Depth is `initial_depth` times 1 + x, or times exp(x) if `output` is "log".
    With `context`, the first stage also sees the image's mean feature, for the room's size.
    """

    def __init__(self, encoder: Encoder, settings: UnetSettings, rngs: nnx.Rngs) -> None:
        self.logarithmic, self.initial_depth = settings.output == "log", settings.initial_depth
        scales = [scale for scale in _WIDTHS if scale <= max(encoder.strides)]
        self.skips = tuple(
            tuple(level for level, s in enumerate(encoder.strides) if s == scale and s >= 4)
            for scale in scales
        )
        convs, inputs = [], 0
        for scale, levels in zip(scales, self.skips, strict=True):
            inputs += sum(encoder.channels[level] for level in levels)
            convs.append(Conv(inputs, _WIDTHS[scale], 3, rngs=rngs))
            inputs = _WIDTHS[scale]
        self.convs = nnx.List(convs)
        self.norms = nnx.List([BatchNorm(_WIDTHS[scale]) for scale in scales if settings.normalise])
        self.head = Conv(inputs, 1, 3, rngs=rngs)
        coarsest = sum(encoder.channels[level] for level in self.skips[0])
        self.context = Linear(coarsest, _WIDTHS[scales[0]], rngs=rngs) if settings.context else None

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        below: list[Array] = []
        for stage, (conv, levels) in enumerate(zip(self.convs, self.skips, strict=True)):
            joined = jnp.concatenate([*below, *(features[level] for level in levels)], axis=-1)
            x = conv(joined)
            if stage == 0 and self.context is not None:
                x = x + self.context(jnp.mean(joined, axis=(1, 2), keepdims=True))
            x = self.norms[stage](x, train, relu=True) if self.norms else jax.nn.relu(x)
            below = [double_bilinear(x)]
        x = self.head(below[0], jnp.float32)[..., 0]
        depth = self.initial_depth * (jnp.exp(x) if self.logarithmic else 1 + x)
        # A linear output can be negative. A loss on labels sees that, and a prediction is clipped.
        return Prediction([1 / jnp.clip(depth, _NEAREST, _FARTHEST)], unclipped_depth=depth)
