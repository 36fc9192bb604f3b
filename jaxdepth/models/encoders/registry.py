"""Encoders by name, and their pretrained weights."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from flax import nnx

from jaxdepth.models.arrays import assign
from jaxdepth.models.encoders.dinov2 import Dinov2
from jaxdepth.models.encoders.efficientnet import EfficientNet
from jaxdepth.models.encoders.interface import Encoder
from jaxdepth.models.encoders.mpvit import SIZES, MPViT
from jaxdepth.models.encoders.resnet import ResNet
from jaxdepth.models.weights import read_weights
from jaxdepth.system.errors import InputError, unknown

Tensors = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class EncoderSettings:
    name: str = "resnet18"
    weights: str = "pretrained"  # or "random", a hub name, a file or a folder
    frozen: bool = False


def load_converted(encoder: Any, tensors: Tensors, source: str) -> None:
    assign(encoder, encoder.convert(tensors), source)


def _load_resnet(encoder: ResNet, tensors: Tensors, source: str) -> None:
    load_converted(encoder, tensors, source)
    encoder.standardise()


class EncoderKind(NamedTuple):
    construct: Callable[..., Encoder]  # called with `rngs=`
    pretrained: str = ""  # the hub name that `weights="pretrained"` stands for
    no_pretrained: str = "{name} keeps the weights that it is built with: set weights=random."
    load: Callable[[Any, Tensors, str], None] = load_converted
    random_in_training: bool = False  # it then takes a key for each example, after `train`


_NO_MPVIT = (
    "No model hub has the ImageNet weights of {name}. Download {name}.pth from its authors "
    "(github.com/youngwanLEE/MPViT; GPLv3 or commercial) and set encoder.weights to that file. Or "
    "set encoder.weights=random to train from scratch."
)
ENCODERS = {
    "resnet18": EncoderKind(partial(ResNet, 18), "timm/resnet18.a1_in1k", load=_load_resnet),
    "resnet50": EncoderKind(partial(ResNet, 50), "timm/resnet50.a1_in1k", load=_load_resnet),
    "efficientnet_b0": EncoderKind(EfficientNet, "timm/efficientnet_b0.ra_in1k"),
    "dinov2_small": EncoderKind(partial(Dinov2, 384, 12, (3, 6, 9, 12)), "facebook/dinov2-small"),
    **{
        f"mpvit_{size}": EncoderKind(partial(MPViT, size), "", _NO_MPVIT, random_in_training=True)
        for size in SIZES
    },
}


def build_encoder(name: str, weights: str, rngs: nnx.Rngs, **options: int) -> Encoder:
    if name not in ENCODERS:
        raise unknown("encoder", name, ENCODERS)
    kind = ENCODERS[name]
    if weights == "pretrained" and not kind.pretrained:
        raise InputError(kind.no_pretrained.format(name=name))
    encoder = kind.construct(rngs=rngs, **options)
    if weights != "random":
        source = kind.pretrained if weights == "pretrained" else weights
        kind.load(encoder, read_weights(source), f"'{source}'")
    return encoder
