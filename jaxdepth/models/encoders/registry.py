"""Encoders by name, and their pretrained weights."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from flax import nnx

from jaxdepth.models.arrays import arrays_of, assign
from jaxdepth.models.encoders import dinov2_files, lite_mono
from jaxdepth.models.encoders.dinov2 import Dinov2
from jaxdepth.models.encoders.dinov2_files import Architecture
from jaxdepth.models.encoders.efficientnet import EfficientNet
from jaxdepth.models.encoders.interface import Encoder
from jaxdepth.models.encoders.mpvit import SIZES, MPViT
from jaxdepth.models.encoders.resnet import ResNet
from jaxdepth.models.packnet import PackNetEncoder
from jaxdepth.models.weights import read_config, read_weights
from jaxdepth.runtime.errors import InputError, unknown

Tensors = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class EncoderSettings:
    name: str = "resnet18"
    weights: str = "pretrained"  # or "random", a hub name, a file or a folder
    frozen: bool = False
    lora: int = 0  # the adapters' rank; they learn in place of the weights
    cache: bool = False  # each example's features are computed once
    architecture: str = ""  # of a DINOv2 whose config.json differs from what its name says

    @property
    def learns(self) -> bool:
        return bool(self.lora) or not self.frozen

    @property
    def fixed_weights(self) -> bool:
        return bool(self.lora) or self.frozen


def load_converted(encoder: Any, tensors: Tensors, source: str) -> None:
    if not hasattr(encoder, "convert"):
        raise InputError(f"This encoder reads no weights such as {source}. Use start_from=MODEL.")
    assign(encoder, encoder.convert(tensors), source)


def _load_resnet(encoder: ResNet, tensors: Tensors, source: str) -> None:
    load_converted(encoder, tensors, source)
    encoder.standardise()


def _load_dinov2(encoder: Dinov2, tensors: Tensors, source: str) -> None:
    assign(encoder, dinov2_files.convert(tensors, arrays_of(encoder), source), source)


class EncoderKind(NamedTuple):
    construct: Callable[..., Encoder]  # called with `rngs=`
    pretrained: str = ""  # the hub name that `weights="pretrained"` stands for
    no_pretrained: str = "{name} keeps the weights that it is built with: set weights=random."
    load: Callable[[Any, Tensors, str], None] = load_converted
    random_in_training: bool = False  # it then takes a key for each example, after `train`
    architecture: Architecture | None = None  # of a DINOv2, whose constructor takes it first


_NO_MPVIT = (
    "No model hub has the ImageNet weights of {name}. Download {name}.pth from its authors "
    "(github.com/youngwanLEE/MPViT; GPLv3 or commercial) and set encoder.weights to that file. Or "
    "set encoder.weights=random to train from scratch."
)
_NO_LITE_MONO = (
    "No model hub has the ImageNet weights of {name}. Download them from its authors "
    "(github.com/noahzn/Lite-Mono) and set encoder.weights to that file, or else to random."
)
ENCODERS = {
    "resnet18": EncoderKind(partial(ResNet, 18), "timm/resnet18.a1_in1k", load=_load_resnet),
    "resnet50": EncoderKind(partial(ResNet, 50), "timm/resnet50.a1_in1k", load=_load_resnet),
    "efficientnet_b0": EncoderKind(EfficientNet, "timm/efficientnet_b0.ra_in1k"),
    "efficientnet_lite0": EncoderKind(
        partial(EfficientNet, lite=True), "timm/efficientnet_lite0.ra_in1k"
    ),
    **{
        f"dinov2_{size}{suffix}": EncoderKind(
            Dinov2,
            f"facebook/dinov2{infix}-{size}",
            load=_load_dinov2,
            architecture=architecture._replace(registers=registers),
        )
        for size, architecture in dinov2_files.SIZES.items()
        for suffix, infix, registers in (("", "", 0), ("_registers", "-with-registers", 4))
    },
    **{
        f"mpvit_{size}": EncoderKind(partial(MPViT, size), "", _NO_MPVIT, random_in_training=True)
        for size in SIZES
    },
    **{
        f"lite_mono{size}{suffix}": EncoderKind(
            partial(lite_mono.LiteMono, size, wider=bool(suffix)),
            "",
            _NO_LITE_MONO,
            random_in_training=True,
        )
        for size in lite_mono.SIZES
        for suffix in ("", "_1024")
        if not (size == "_8m" and suffix)
    },
    "packnet": EncoderKind(PackNetEncoder),
    "resnet18_by_channel": EncoderKind(
        partial(ResNet, 18, by_channel=True), "timm/resnet18.a1_in1k", load=_load_resnet
    ),
}


def encoder_kind(name: str) -> EncoderKind:
    if name not in ENCODERS:
        raise unknown("encoder", name, ENCODERS)
    return ENCODERS[name]


def stored_architecture(name: str, weights: str) -> str:
    """What the weights' config.json says, if that differs from what the encoder's name does."""
    own = encoder_kind(name).architecture
    if own is None or weights in ("pretrained", "random") or not (config := read_config(weights)):
        return ""
    found = Architecture.of_config(config, f"'{weights}'")
    return "" if found == own else str(found)


def build_encoder(
    name: str, weights: str, rngs: nnx.Rngs, architecture: str = "", **options: int
) -> Encoder:
    kind = encoder_kind(name)
    if weights == "pretrained" and not kind.pretrained:
        raise InputError(kind.no_pretrained.format(name=name))
    if kind.architecture:
        text = architecture or stored_architecture(name, weights) or str(kind.architecture)
        encoder = kind.construct(Architecture.parse(text), rngs=rngs, **options)
    else:
        encoder = kind.construct(rngs=rngs, **options)
    if weights != "random":
        source = kind.pretrained if weights == "pretrained" else weights
        kind.load(encoder, read_weights(source), f"'{source}'")
    return encoder
