"""Feature maps at the strides that a decoder expects, from an encoder that has others."""

from collections.abc import Sequence

from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import resize
from jaxdepth.models.decoders.prediction import Features
from jaxdepth.models.encoders.interface import FeatureShapes, last_levels
from jaxdepth.models.layers import Conv

STRIDES = (2, 4, 8, 16, 32)


class Pyramid(nnx.Module):
    """Projects and resizes feature maps to a ResNet-18's. Early layers serve the fine scales."""

    channels: tuple[int, ...] = (64, 64, 128, 256, 512)

    def __init__(self, encoder: FeatureShapes, *, rngs: nnx.Rngs) -> None:
        self.levels = last_levels(encoder, len(STRIDES))
        self.coarsest_stride = encoder.strides[-1]
        self.convs = nnx.List(
            [
                Conv(encoder.channels[level], outputs, 1, rngs=rngs)
                for level, outputs in zip(self.levels, self.channels, strict=True)
            ]
        )

    def __call__(self, features: Features) -> list[Float[Array, "b _ _ _"]]:
        height, width = image_size(features, self.coarsest_stride)
        return [
            resize(conv(features[level]), height // stride, width // stride)
            for conv, level, stride in zip(self.convs, self.levels, STRIDES, strict=True)
        ]


def image_size(features: Features, coarsest_stride: int) -> tuple[int, int]:
    """Return the size that the feature maps stand for, given the stride of the last one."""
    _, rows, columns, _ = features[-1].shape
    return coarsest_stride * rows, coarsest_stride * columns


def at_strides(
    features: Features, levels: Sequence[int], strides: Sequence[int], coarsest_stride: int
) -> list[Float[Array, "b _ _ _"]]:
    """Return the feature maps at `levels`, each resized if its stride is not the one wanted."""
    height, width = image_size(features, coarsest_stride)
    return [
        resize(features[level], height // stride, width // stride)
        for level, stride in zip(levels, strides, strict=True)
    ]
