"""What every encoder gives, and how a decoder picks among its feature maps."""

from typing import NamedTuple, Protocol

from jaxtyping import Array, Float


class FeatureShapes(Protocol):
    """All that a decoder needs to know about an encoder in order to be built."""

    @property
    def channels(self) -> tuple[int, ...]:
        """The width of each feature map, finest first."""

    @property
    def strides(self) -> tuple[int, ...]:
        """The number of the image's pixels across one cell of each feature map."""


class Shapes(NamedTuple):
    """The `FeatureShapes` of maps that belong to no single encoder."""

    channels: tuple[int, ...]
    strides: tuple[int, ...]


class Encoder(FeatureShapes, Protocol):
    """A module that turns an image into feature maps."""

    def __call__(
        self, image: Float[Array, "b h w 3"], train: bool = False
    ) -> list[Float[Array, "b _ _ _"]]:
        """Return the feature maps of RGB in [0, 1], finest first."""


def level_at(encoder: FeatureShapes, stride: int) -> int:
    """Return the index of the feature map nearest to `stride`. Among equals, the deepest wins."""
    deepest_first = reversed(range(len(encoder.strides)))
    return min(deepest_first, key=lambda level: abs(encoder.strides[level] - stride))


def last_levels(encoder: FeatureShapes, count: int) -> tuple[int, ...]:
    """Return the indices of the last `count` feature maps. With fewer, the first repeats."""
    total = len(encoder.strides)
    return tuple(max(level, 0) for level in range(total - count, total))
