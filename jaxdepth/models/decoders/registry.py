"""Decoders by name."""

from collections.abc import Callable
from typing import Any, NamedTuple

from flax import nnx

from jaxdepth.models.decoders.dpt import DptDecoder, DptSettings
from jaxdepth.models.decoders.light import LightDecoder, LightSettings
from jaxdepth.models.decoders.lite_mono import LiteMonoDecoder
from jaxdepth.models.decoders.mobile import MobileDecoder, MobileSettings
from jaxdepth.models.decoders.monodepth2 import (
    Monodepth2Decoder,
    Monodepth2Settings,
    SigmoidSettings,
)
from jaxdepth.models.decoders.monovit import HrDepthDecoder, MonoViTDecoder
from jaxdepth.models.decoders.prediction import Decoder
from jaxdepth.models.decoders.scale_head import ScaledDecoder, ScaledSettings
from jaxdepth.models.decoders.unet import UnetDecoder, UnetSettings
from jaxdepth.models.encoders.interface import Encoder
from jaxdepth.models.packnet import PackNetDecoder, PackNetSettings


class DecoderKind(NamedTuple):
    construct: Callable[[Encoder, Any, nnx.Rngs], Decoder]
    settings: type  # a frozen dataclass, whose fields are the keys under `decoder.`
    # From its settings: false if its maps have no fixed unit, so that it cannot learn metres.
    has_scale: Callable[[Any], bool] = lambda settings: True
    any_grid: bool = False  # whether it also fits a grid of 14-pixel patches


DECODERS = {
    "monodepth2": DecoderKind(Monodepth2Decoder, Monodepth2Settings),
    "monovit": DecoderKind(MonoViTDecoder, SigmoidSettings),
    "hr_depth": DecoderKind(HrDepthDecoder, SigmoidSettings),
    "lite_mono": DecoderKind(LiteMonoDecoder, SigmoidSettings),
    "packnet": DecoderKind(PackNetDecoder, PackNetSettings),
    "light": DecoderKind(LightDecoder, LightSettings, lambda _: False, any_grid=True),
    "scaled": DecoderKind(ScaledDecoder, ScaledSettings),
    "mobile": DecoderKind(MobileDecoder, MobileSettings),
    "unet": DecoderKind(UnetDecoder, UnetSettings, any_grid=True),
    "dpt": DecoderKind(DptDecoder, DptSettings, lambda s: not s.relative, any_grid=True),
}
