"""Decoders by name."""

from collections.abc import Callable
from typing import Any, NamedTuple

from flax import nnx

from jaxdepth.models.decoders.light import LightDecoder, LightSettings
from jaxdepth.models.decoders.monodepth2 import Monodepth2Decoder, SigmoidSettings
from jaxdepth.models.decoders.monovit import MonoViTDecoder
from jaxdepth.models.decoders.prediction import Decoder
from jaxdepth.models.decoders.scale_head import ScaledDecoder, ScaledSettings
from jaxdepth.models.decoders.unet import UnetDecoder, UnetSettings
from jaxdepth.models.encoders.interface import Encoder


class DecoderKind(NamedTuple):
    construct: Callable[[Encoder, Any, nnx.Rngs], Decoder]
    settings: type  # a frozen dataclass, whose fields are the keys under `decoder.`
    has_scale: bool = True  # false if it divides each map by its mean, and so cannot learn metres


DECODERS = {
    "monodepth2": DecoderKind(Monodepth2Decoder, SigmoidSettings),
    "monovit": DecoderKind(MonoViTDecoder, SigmoidSettings),
    "light": DecoderKind(LightDecoder, LightSettings, has_scale=False),
    "scaled": DecoderKind(ScaledDecoder, ScaledSettings),
    "unet": DecoderKind(UnetDecoder, UnetSettings),
}
