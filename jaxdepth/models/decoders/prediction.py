"""What every decoder takes and gives."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Float

Features = Sequence[Float[Array, "b _ _ _"]]  # finest first
SKY = 1e-6  # the inverse depth that stands for 0, so that no depth is infinite


class Prediction(NamedTuple):
    """Only the first field is needed. Maps may have any size, and are float32."""

    inverse_depths: Sequence[Float[Array, "b _ _"]]  # above 0, at one or more scales, finest first
    # What smoothness acts on, if that is not inverse depth: Monodepth2 smooths its sigmoids.
    outputs: Sequence[Float[Array, "b _ _"]] | None = None
    # What a loss on labels sees, if inverse depth had to be clipped to stay above 0.
    unclipped_depth: Float[Array, "b _ _"] | None = None
    # From a decoder that predicts the scale apart: the logarithm of the metres in one unit of
    # `inverse_depths`, as a level and a correction that add up.
    log_scale: Float[Array, "b 2"] | None = None

    @property
    def inverse_depth(self) -> Float[Array, "b _ _"]:
        """The answer: the finest map, with its scale."""
        if self.log_scale is None:
            return self.inverse_depths[0]
        level, correction = self.log_scale[:, 0], self.log_scale[:, 1]
        return self.inverse_depths[0] * jnp.exp(-level - correction)[:, None, None]

    @property
    def depth(self) -> Float[Array, "b _ _"]:
        return 1 / self.inverse_depth if self.unclipped_depth is None else self.unclipped_depth


class Decoder(Protocol):
    """`image` is RGB in [0, 1], as the encoder saw it."""

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction: ...
