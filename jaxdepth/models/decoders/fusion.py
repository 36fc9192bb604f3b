"""From feature maps of any strides to one dense map."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import double
from jaxdepth.models.decoders.prediction import Features
from jaxdepth.models.encoders.interface import FeatureShapes
from jaxdepth.models.layers import Conv, ConvElu


class Fusion(nnx.Module):
    """A light top-down decoder for any encoder: one 3 x 3 convolution at each scale.

    It has `width` channels down to stride 16, then halves them with each scale, to at least 16.
    """

    def __init__(
        self, encoder: FeatureShapes, *, width: int, stride: int, outputs: int, rngs: nnx.Rngs
    ) -> None:
        def width_at(scale: int) -> int:
            return min(width, max(16, width * scale // 16))

        self.strides = encoder.strides
        coarsest = max(self.strides)
        self.scales = tuple(coarsest >> n for n in range((coarsest // stride).bit_length()))
        used = [(c, s) for c, s in zip(encoder.channels, self.strides, strict=True) if s >= stride]
        self.lateral = nnx.List([Conv(c, width_at(s), 1, rngs=rngs) for c, s in used])
        self.convs = nnx.List(
            [ConvElu(width_at(s), width_at(s // 2), rngs=rngs) for s in self.scales]
        )
        self.head = Conv(width_at(stride // 2), outputs, 3, reflect=True, rngs=rngs)

    def __call__(self, features: Features) -> Float[Array, "b h w o"]:
        used = list(zip(self.strides, features, strict=True))[-len(self.lateral) :]
        x = None
        for scale, conv in zip(self.scales, self.convs, strict=True):
            inputs = [
                side(f) for side, (s, f) in zip(self.lateral, used, strict=True) if s == scale
            ]
            if x is not None:
                inputs.append(double(x))
            x = conv(sum(inputs[1:], inputs[0]))
        assert x is not None
        return self.head(x, jnp.float32)
