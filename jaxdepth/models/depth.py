"""The depth network: all that prediction needs."""

import dataclasses
from typing import Any, Literal

from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.models.decoders.prediction import Features
from jaxdepth.models.decoders.registry import DECODERS
from jaxdepth.models.encoders.registry import ENCODERS, EncoderSettings, build_encoder, encoder_kind
from jaxdepth.runtime.errors import InputError

# Metres; depth with an unknown factor for each image; or inverse depth with an unknown shift too.
DepthKind = Literal["metric", "scale", "affine"]


@dataclasses.dataclass(frozen=True)
class NetworkSettings:
    encoder: EncoderSettings
    decoder_name: str
    decoder: Any  # that decoder's own settings

    @property
    def has_scale(self) -> bool:
        return DECODERS[self.decoder_name].has_scale(self.decoder)

    @property
    def is_depth_anything(self) -> bool:
        """Whether it has that model's form: DINOv2's true patches under the DPT decoder."""
        return self.decoder_name == "dpt" and bool(encoder_kind(self.encoder.name).architecture)

    def without_download(self) -> "NetworkSettings":
        """For a network whose arrays will be replaced."""
        encoder = dataclasses.replace(self.encoder, weights="random")
        return dataclasses.replace(self, encoder=encoder)


class DepthNetwork(nnx.Module):
    """Any encoder, under any decoder."""

    def __init__(self, settings: NetworkSettings, rngs: nnx.Rngs) -> None:
        own, options = settings.encoder, {}
        if encoder_kind(own.name).architecture:
            options = {"patches": settings.is_depth_anything, "lora": own.lora}
        elif own.lora:
            raise InputError(f"encoder.lora adapts DINOv2, and the encoder is {own.name}.")
        self.encoder: Any = build_encoder(own.name, own.weights, rngs, own.architecture, **options)
        self.decoder: Any = DECODERS[settings.decoder_name].construct(
            self.encoder, settings.decoder, rngs
        )
        self.takes_keys = ENCODERS[settings.encoder.name].random_in_training

    def encode(self, image: Float[Array, "b h w 3"], train: bool, keys: Array) -> Features:
        if self.takes_keys:
            return self.encoder(image, train, keys)
        return self.encoder(image, train)

    def __call__(self, image: Float[Array, "b h w 3"]) -> Float[Array, "b oh ow"]:
        """Inverse depth, at the decoder's finest scale."""
        return self.decoder(self.encoder(image), image, False).inverse_depth
