"""The depth network: all that prediction needs."""

from flax import nnx
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from jaxdepth.errors import unknown
from jaxdepth.models.decoders import LightDecoder, Monodepth2Decoder
from jaxdepth.models.encoders import build_encoder
from jaxdepth.models.unet import UnetDecoder

DECODERS = {"monodepth2": Monodepth2Decoder, "light": LightDecoder, "unet": UnetDecoder}


class DepthNetwork(nnx.Module):
    """An encoder and a depth decoder. `pretrained=False` skips the download, for restoring."""

    def __init__(self, config: ConfigDict, rngs: nnx.Rngs, *, pretrained: bool = True) -> None:
        options = config.decoder.to_dict()
        name = options.pop("name")
        if name not in DECODERS:
            raise unknown("decoder", name, DECODERS)
        if options.get("output") == "auto":
            options["output"] = "log" if config.loss.name == "scaled_si" else "linear"
        weights = config.encoder.weights if pretrained else "random"
        self.encoder = build_encoder(config.encoder.name, weights, rngs)
        self.decoder = DECODERS[name](self.encoder, **options, rngs=rngs)

    def __call__(self, image: Float[Array, "b h w 3"]) -> Float[Array, "b oh ow"]:
        """Inverse depth, at the decoder's finest scale."""
        return self.decoder.inverse_depth(self.decoder(self.encoder(image))[0])
