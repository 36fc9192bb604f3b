"""What every decoder takes and gives."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Float

Features = Sequence[Float[Array, "b _ _ _"]]  # finest first
SKY = 1e-6  # the inverse depth that stands for 0, so that no depth is infinite


class Prediction(NamedTuple):
    """What a decoder returns. Only the first field is needed. Maps are float32, of any size.

    Attributes:
        inverse_depths: maps above 0, at one or more scales, finest first.
        outputs: the maps that the smoothness term acts on, if they are not the inverse depths.
            Monodepth2 smooths its sigmoids.
        unclipped_depth: the depth that a loss on labels sees, if the inverse depth had to be
            clipped to stay above 0.
        log_scale: for a decoder that predicts the scale separately, the logarithm of the metres in
            one unit of `inverse_depths`. Its two columns, a level and a correction, add up to that.
        extras: further outputs by name: maps of shape (b, h, w) or (b, h, w, c), or values of
            shape (b,) or (b, c). Whatever has three or more axes is resized as a map. Terms,
            metrics, `Model.outputs` and exports get them under those names.

    Example:
        >>> Prediction([jnp.exp(-log_depth)], extras={"sigma": sigma})
    """

    inverse_depths: Sequence[Float[Array, "b _ _"]]
    outputs: Sequence[Float[Array, "b _ _"]] | None = None
    unclipped_depth: Float[Array, "b _ _"] | None = None
    log_scale: Float[Array, "b 2"] | None = None
    extras: Mapping[str, Array] | None = None

    @property
    def inverse_depth(self) -> Float[Array, "b _ _"]:
        """The finest inverse depth, with `log_scale` applied."""
        if self.log_scale is None:
            return self.inverse_depths[0]
        level = self.log_scale[:, 0]
        correction = self.log_scale[:, 1]
        return self.inverse_depths[0] * jnp.exp(-level - correction)[:, None, None]

    @property
    def depth(self) -> Float[Array, "b _ _"]:
        """The depth that a loss on labels sees."""
        return 1 / self.inverse_depth if self.unclipped_depth is None else self.unclipped_depth


class Decoder(Protocol):
    """A module that turns an encoder's feature maps into a `Prediction`."""

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        """Return the prediction. `image` is the RGB in [0, 1] that the encoder saw."""
