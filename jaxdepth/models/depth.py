"""The depth network: all that prediction needs."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from jaxdepth.errors import unknown
from jaxdepth.models.decoders import LightDecoder, Monodepth2Decoder
from jaxdepth.models.encoders import build_encoder
from jaxdepth.models.monovit import MonoViTDecoder
from jaxdepth.models.scaled import ScaledDecoder
from jaxdepth.models.unet import UnetDecoder

DECODERS: dict[str, Callable[..., Any]] = {
    "monodepth2": Monodepth2Decoder,
    "monovit": MonoViTDecoder,
    "light": LightDecoder,
    "scaled": ScaledDecoder,
    "unet": UnetDecoder,
}


def decoder_options(config: ConfigDict) -> dict[str, Any]:
    """The keywords of the decoder's constructor."""
    options = {key: value for key, value in config.decoder.items() if key != "name"}
    if options.get("output") == "auto":
        options["output"] = "log" if config.loss.name == "scaled_si" else "linear"
    return options


class DepthNetwork(nnx.Module):
    """An encoder and a depth decoder. `pretrained=False` skips the download, for restoring."""

    def __init__(self, config: ConfigDict, rngs: nnx.Rngs, *, pretrained: bool = True) -> None:
        if (name := config.decoder.name) not in DECODERS:
            raise unknown("decoder", name, DECODERS)
        weights = config.encoder.weights if pretrained else "random"
        self.encoder = build_encoder(config.encoder.name, weights, rngs)
        self.decoder = DECODERS[name](self.encoder, **decoder_options(config), rngs=rngs)

    def __call__(self, image: Float[Array, "b h w 3"]) -> Float[Array, "b oh ow"]:
        """Inverse depth, at the decoder's finest scale."""
        features = self.encoder(image)
        if isinstance(self.decoder, ScaledDecoder):
            (shape,) = self.decoder(features, image)
            level, correction = self.decoder.log_scale(features, shape)
            return shape * jnp.exp(-level - correction)[:, None, None]
        return self.decoder.inverse_depth(self.decoder(features)[0])
