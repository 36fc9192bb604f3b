"""What every encoder is."""

from typing import NamedTuple, Protocol

from jaxtyping import Array, Float


class FeatureShapes(Protocol):
    """For each feature map, finest first: all that a decoder needs to know to be built."""

    @property
    def channels(self) -> tuple[int, ...]: ...

    @property
    def strides(self) -> tuple[int, ...]: ...


class Shapes(NamedTuple):
    channels: tuple[int, ...]
    strides: tuple[int, ...]


class Encoder(FeatureShapes, Protocol):
    """Turns RGB in [0, 1] into feature maps, finest first."""

    def __call__(
        self, image: Float[Array, "b h w 3"], train: bool = False
    ) -> list[Float[Array, "b _ _ _"]]: ...


def level_at(encoder: FeatureShapes, stride: int) -> int:
    """The deepest of the feature maps that are nearest to `stride`."""
    strides = encoder.strides
    return min(reversed(range(len(strides))), key=lambda level: abs(strides[level] - stride))
