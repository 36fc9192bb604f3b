"""The `unet` decoder, from the paper on robust regression, for any encoder."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import double_bilinear
from jaxdepth.models.decoders.prediction import Features, Prediction
from jaxdepth.models.encoders.interface import FeatureShapes
from jaxdepth.models.layers import BatchNorm, Conv, Linear
from jaxdepth.runtime.settings import Positive, setting

_WIDTHS = {32: 672, 16: 240, 8: 144, 4: 32, 2: 32}  # by the stride of a stage's input
_FINEST_SKIP = 4  # a stride
_NEAREST = 1e-3  # metres
_FARTHEST = 1e4


@dataclasses.dataclass(frozen=True)
class UnetSettings:
    """The settings of the `unet` decoder."""

    output: Literal["auto", "linear", "log"] = setting(
        "auto",
        "Whether the last layer gives depth or its logarithm. `auto` is `log` if a term needs "
        "depth above 0, and otherwise `linear`.",
    )
    initial_depth: Positive = setting(
        3.0, "The depth that training starts at, in metres. Raise it to about 15 for streets."
    )
    normalise: bool = setting(True, "Use batch normalisation, as the paper does.")
    context: bool = setting(
        False,
        "Show the first stage the image's mean feature, which tells the size of the scene.",
        optional=True,
    )


class UnetDecoder(nnx.Module):
    """Stages of convolution, normalisation, ReLU and bilinear doubling, to metres at full size.

    It starts at the encoder's coarsest stride. Every feature map down to stride 4 joins the stage
    of its size. Depth is `initial_depth` times 1 + x, or times exp(x) if `output` is "log".
    """

    def __init__(self, encoder: FeatureShapes, settings: UnetSettings, rngs: nnx.Rngs) -> None:
        self.logarithmic = settings.output == "log"
        self.initial_depth = settings.initial_depth
        scales = [scale for scale in _WIDTHS if scale <= max(encoder.strides)]
        self.skips = tuple(_skip_levels(encoder, scale) for scale in scales)
        skip_channels = [sum(encoder.channels[level] for level in levels) for levels in self.skips]
        widths = [_WIDTHS[scale] for scale in scales]

        from_below = [0, *widths[:-1]]
        self.convs = nnx.List(
            [
                Conv(below + skip, width, 3, rngs=rngs)
                for below, skip, width in zip(from_below, skip_channels, widths, strict=True)
            ]
        )
        self.norms = nnx.List([BatchNorm(width) for width in widths] if settings.normalise else [])
        self.head = Conv(widths[-1], 1, 3, rngs=rngs)
        self.context = Linear(skip_channels[0], widths[0], rngs=rngs) if settings.context else None

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        below: list[Array] = []  # the output of the stage before, once there is one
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


def _skip_levels(encoder: FeatureShapes, scale: int) -> tuple[int, ...]:
    """Return the indices of the feature maps that join the stage at this stride."""
    if scale < _FINEST_SKIP:
        return ()
    return tuple(level for level, stride in enumerate(encoder.strides) if stride == scale)
