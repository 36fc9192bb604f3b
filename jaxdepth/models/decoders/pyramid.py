"""Five scales from an encoder that has others, such as a plain vision transformer."""

from collections.abc import Sequence

from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import resize
from jaxdepth.models.encoders.interface import Encoder
from jaxdepth.models.layers import Conv

STRIDES = (2, 4, 8, 16, 32)


class Pyramid(nnx.Module):
    """Projects and resizes feature maps to a ResNet-18's. Early layers serve the fine scales."""

    channels: tuple[int, ...] = (64, 64, 128, 256, 512)

    def __init__(self, encoder: Encoder, *, rngs: nnx.Rngs) -> None:
        self.levels = tuple(max(len(encoder.strides) - n, 0) for n in (5, 4, 3, 2, 1))
        self.coarsest = encoder.strides[-1]
        plan = zip(self.levels, self.channels, strict=True)
        self.convs = nnx.List([Conv(encoder.channels[n], width, 1, rngs=rngs) for n, width in plan])

    def __call__(
        self, features: Sequence[Float[Array, "b _ _ _"]]
    ) -> list[Float[Array, "b _ _ _"]]:
        height, width = (self.coarsest * size for size in features[-1].shape[1:3])
        return [
            resize(conv(features[level]), height // stride, width // stride)
            for conv, level, stride in zip(self.convs, self.levels, STRIDES, strict=True)
        ]


def at_stride(
    features: Sequence[Float[Array, "b _ _ _"]], level: int, coarsest: int, stride: int
) -> Float[Array, "b _ _ _"]:
    """One of the maps, resized if its own stride is another. `coarsest` is the last one's."""
    height, width = (coarsest * size // stride for size in features[-1].shape[1:3])
    return resize(features[level], height, width)
