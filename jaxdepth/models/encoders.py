"""Encoders by name, and their pretrained weights."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import safetensors.numpy
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.cache import writable
from jaxdepth.errors import InputError, explain, unknown
from jaxdepth.models.arrays import assign
from jaxdepth.models.dinov2 import Dinov2
from jaxdepth.models.efficientnet import EfficientNet
from jaxdepth.models.mpvit import SIZES, MPViT
from jaxdepth.models.published import read_pth
from jaxdepth.models.resnet import ResNet


class Encoder(Protocol):
    """Turns RGB in [0, 1] into feature maps, finest first."""

    @property
    def channels(self) -> tuple[int, ...]: ...

    @property
    def strides(self) -> tuple[int, ...]: ...

    def __call__(
        self, image: Float[Array, "b h w 3"], train: bool = False
    ) -> list[Float[Array, "b _ _ _"]]: ...


# name -> (constructor, the hub name that `weights="pretrained"` stands for, if there is one)
ENCODERS: dict[str, tuple[Callable[..., Any], str]] = {
    "resnet18": (functools.partial(ResNet, 18), "timm/resnet18.a1_in1k"),
    "resnet50": (functools.partial(ResNet, 50), "timm/resnet50.a1_in1k"),
    "efficientnet_b0": (EfficientNet, "timm/efficientnet_b0.ra_in1k"),
    "dinov2_small": (functools.partial(Dinov2, 384), "facebook/dinov2-small"),
    **{f"mpvit_{size}": (functools.partial(MPViT, size), "") for size in SIZES},
}


def build_encoder(name: str, weights: str, rngs: nnx.Rngs, **options: int) -> Encoder:
    """`weights` is "pretrained", "random", a hub name, a .pth or safetensors file, or a folder."""
    if name not in ENCODERS:
        raise unknown("encoder", name, ENCODERS)
    construct, default = ENCODERS[name]
    if weights == "pretrained" and name.startswith("mpvit_") and not default:
        raise InputError(
            f"No model hub has the ImageNet weights of {name}. Download {name}.pth from its "
            "authors (github.com/youngwanLEE/MPViT; GPLv3 or commercial) and set encoder.weights "
            "to that file. Or set encoder.weights=random to train from scratch."
        )
    encoder = construct(rngs=rngs, **options)
    if weights != "random":
        if not hasattr(encoder, "convert"):
            raise InputError(f"{name} keeps the weights that it is built with: set weights=random.")
        source = default if weights == "pretrained" else weights
        assign(encoder, encoder.convert(_read_weights(source)), f"'{source}'")
        if isinstance(encoder, ResNet):
            encoder.standardise()
    return encoder


def encode(train: bool) -> Callable[[Any, Array, Array], list[Float[Array, "b _ _ _"]]]:
    """A function of an encoder, its images, and a key for each, which only MPViT has a use for."""
    return lambda encoder, image, keys: (
        encoder(image, train, keys) if isinstance(encoder, MPViT) else encoder(image, train)
    )


def _read_weights(source: str) -> dict[str, np.ndarray]:
    path = Path(source).expanduser()
    if path.suffix.lower() in (".pth", ".pt"):
        return {key: np.asarray(value) for key, value in read_pth(path).items()}
    if not path.exists():
        path = _download(source)
    file = path / "model.safetensors" if path.is_dir() else path
    try:
        tensors = safetensors.numpy.load_file(file)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot read safetensors weights from {file}: {explain(error)}"
        ) from error
    return {name: tensor.astype(np.float32, copy=False) for name, tensor in tensors.items()}


def _download(name: str) -> Path:
    import huggingface_hub  # slow to import, and not needed to predict

    try:
        # A cached copy wins, so that a resumed run meets the teacher that it started with.
        cached = huggingface_hub.try_to_load_from_cache(name, "model.safetensors")
        if isinstance(cached, str):
            return Path(cached)
        cache = writable(Path(huggingface_hub.constants.HF_HUB_CACHE))
        return Path(huggingface_hub.hf_hub_download(name, "model.safetensors", cache_dir=cache))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot get the weights '{name}': there is no such path, and the Hugging Face hub "
            f"did not serve them ({str(error).splitlines()[0]}). Set the `weights` key to a folder "
            "that holds model.safetensors, or to `random` to train from scratch."
        ) from error
