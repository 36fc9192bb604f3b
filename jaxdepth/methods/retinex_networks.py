"""The networks that split an image into illumination and reflectance, at half its size."""

import jax
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.models.decoders.fusion import Fusion
from jaxdepth.models.decoders.prediction import Features
from jaxdepth.models.encoders.interface import FeatureShapes
from jaxdepth.models.layers import ConvElu


class TextureEncoder(nnx.Module):
    """Three convolutions on the half-size image. Its strides count from the full size."""

    channels: tuple[int, ...] = (16, 32, 32)
    strides: tuple[int, ...] = (2, 4, 8)

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        first, second, third = self.channels
        self.convs = nnx.List(
            [
                ConvElu(3, first, stride=1, rngs=rngs),
                ConvElu(first, second, stride=2, rngs=rngs),
                ConvElu(second, third, stride=2, rngs=rngs),
            ]
        )

    def __call__(self, image: Float[Array, "b h w 3"]) -> list[Float[Array, "b _ _ _"]]:
        x = (image - 0.45) / 0.225
        features = []
        for conv in self.convs:
            x = conv(x)
            features.append(x)
        return features


class IlluminationDecoder(nnx.Module):
    """Predict one channel of light in (0, 1) from the depth encoder's features."""

    def __init__(self, encoder: FeatureShapes, *, rngs: nnx.Rngs) -> None:
        self.fusion = Fusion(encoder, width=16, stride=2, outputs=1, rngs=rngs)

    def __call__(self, features: Features) -> Float[Array, "b h w"]:
        return jax.nn.sigmoid(self.fusion(features)[..., 0])


class ReflectanceDecoder(nnx.Module):
    """Predict three channels of reflectance in (0, 1) from the texture features."""

    def __init__(self, encoder: TextureEncoder, *, rngs: nnx.Rngs) -> None:
        self.fusion = Fusion(encoder, width=16, stride=2, outputs=3, rngs=rngs)

    def __call__(self, features: Features) -> Float[Array, "b h w 3"]:
        return jax.nn.sigmoid(self.fusion(features))
