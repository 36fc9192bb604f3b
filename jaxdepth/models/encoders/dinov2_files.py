"""DINOv2's sizes and tensors, as `transformers` stores them."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxdepth.models.arrays import Tensors, check_shapes
from jaxdepth.models.published import require
from jaxdepth.runtime.errors import InputError

PATCH = 14

# The only values of these keys that our encoder reproduces.
_FIXED_CONFIG = {
    "patch_size": PATCH,
    "num_channels": 3,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-6,
    "qkv_bias": True,
    "use_swiglu_ffn": False,
    "apply_layernorm": True,
}
_PATCH_KERNEL = "embeddings.patch_embeddings.projection.weight"
_QKV = [f"attention.attention.{part}" for part in ("query", "key", "value")]
# Each of our arrays stacks the layers, and joins these tensors of a layer along its last axis.
_BLOCK_KEYS = {
    "qkv_kernel": [f"{key}.weight" for key in _QKV],
    "qkv_bias": [f"{key}.bias" for key in _QKV],
    "out_kernel": ["attention.output.dense.weight"],
    "out_bias": ["attention.output.dense.bias"],
    "fc1_kernel": ["mlp.fc1.weight"],
    "fc1_bias": ["mlp.fc1.bias"],
    "fc2_kernel": ["mlp.fc2.weight"],
    "fc2_bias": ["mlp.fc2.bias"],
    "norm1_scale": ["norm1.weight"],
    "norm1_bias": ["norm1.bias"],
    "norm2_scale": ["norm2.weight"],
    "norm2_bias": ["norm2.bias"],
    "gain1": ["layer_scale1.lambda1"],
    "gain2": ["layer_scale2.lambda1"],
}
# Our name, its key, and the number of axes of size one that the published tensor begins with.
_OTHER_KEYS = (
    ("patch_bias", "embeddings.patch_embeddings.projection.bias", 0),
    ("class_token", "embeddings.cls_token", 2),
    ("positions", "embeddings.position_embeddings", 1),
    ("registers", "embeddings.register_tokens", 1),
    ("norm_scale", "layernorm.weight", 0),
    ("norm_bias", "layernorm.bias", 0),
)


class Architecture(NamedTuple):
    """The sizes of a DINOv2. As text, they are the setting `encoder.architecture`."""

    width: int = 384
    heads: int = 6
    layers: int = 12
    registers: int = 0
    grid: int = 37  # the learned positions along each side
    mlp_ratio: int = 4
    taps: tuple[int, ...] = (3, 6, 9, 12)  # the layers that a decoder reads, counted from 1

    def __str__(self) -> str:
        values = self._asdict() | {"taps": ":".join(map(str, self.taps))}
        return ",".join(f"{name}={value}" for name, value in values.items())

    @classmethod
    def parse(cls, text: str) -> "Architecture":
        """Return the sizes that a text states, in the form that `str` gives."""
        form = re.sub(r"\d+", r"\\d+", str(cls()))
        if not re.fullmatch(form, text):
            raise InputError(f"encoder.architecture has the form {cls()}, not {text}.")
        width, heads, layers, registers, grid, ratio, *taps = map(int, re.findall(r"\d+", text))
        if not (heads and width % heads == 0 and all(1 <= tap <= layers for tap in taps)):
            raise InputError(
                f"In {text}, heads must divide the width, and taps be among the layers."
            )
        return cls(width, heads, layers, registers, grid, ratio, tuple(taps))

    @classmethod
    def of_config(cls, config: Mapping[str, Any], source: str) -> "Architecture":
        """Return the sizes in a config.json, which omits what equals `transformers`' defaults."""
        model_type = config.get("model_type")
        if model_type not in ("dinov2", "dinov2_with_registers"):
            raise InputError(f"{source} is a model of type {model_type}, not DINOv2.")
        require(config, _FIXED_CONFIG, source)
        layers = config.get("num_hidden_layers", 12)
        taps = config.get("out_indices") or ()
        if len(taps) != 4:
            taps = _usual_taps(layers)
        stated = cls(
            width=config.get("hidden_size", 768),
            heads=config.get("num_attention_heads", 12),
            layers=layers,
            registers=0 if model_type == "dinov2" else config.get("num_register_tokens", 4),
            grid=config.get("image_size", 224) // PATCH,
            mlp_ratio=config.get("mlp_ratio", 4),
            taps=tuple(tap if tap >= 0 else tap + layers + 1 for tap in taps),
        )
        return cls.parse(str(stated))  # which checks them

    def to_config(self) -> dict[str, Any]:
        """Return the config.json of a DINOv2 without registers."""
        return _FIXED_CONFIG | {
            "model_type": "dinov2",
            "hidden_size": self.width,
            "num_attention_heads": self.heads,
            "num_hidden_layers": self.layers,
            "image_size": PATCH * self.grid,
            "mlp_ratio": self.mlp_ratio,
            "out_indices": list(self.taps),
            "reshape_hidden_states": False,
        }


SIZES = {
    "small": Architecture(),
    "base": Architecture(width=768, heads=12),
    "large": Architecture(width=1024, heads=16, layers=24, taps=(5, 12, 18, 24)),
}


def publish(arrays: Mapping[str, Any], prefix: str = "") -> Tensors:
    """Return views of our arrays under their published keys, each of which begins with `prefix`."""
    tensors = {_PATCH_KERNEL: np.transpose(arrays["patch_kernel"], (3, 2, 0, 1))}
    for name, key, leading_axes in _OTHER_KEYS:
        if name in arrays:
            tensors[key] = np.expand_dims(arrays[name], tuple(range(leading_axes)))
    for name, keys in _BLOCK_KEYS.items():
        for layer, joined in enumerate(np.asarray(arrays[f"blocks.{name}"])):
            for key, part in zip(keys, np.split(joined, len(keys), axis=-1), strict=True):
                tensors[f"encoder.layer.{layer}.{key}"] = part.T
    return {prefix + key: tensor for key, tensor in tensors.items()}


def convert(tensors: Tensors, like: Mapping[str, Any], source: str, prefix: str = "") -> Tensors:
    """Return published tensors as arrays with the names and shapes of those in `like`.

    It undoes `publish`. A missing, extra or mis-shaped tensor is named by its published key.
    """
    placeholders = {
        name: np.broadcast_to(np.float32(0), array.shape) for name, array in like.items()
    }
    unused_key = f"{prefix}embeddings.mask_token"
    used = {key: tensor for key, tensor in tensors.items() if key != unused_key}
    check_shapes(used, publish(placeholders, prefix), source)

    arrays = {"patch_kernel": tensors[prefix + _PATCH_KERNEL].transpose(2, 3, 1, 0)}
    for name, key, _ in _OTHER_KEYS:
        if name in like:
            arrays[name] = tensors[prefix + key].reshape(like[name].shape)
    for name, keys in _BLOCK_KEYS.items():
        layers = []
        for layer in range(like[f"blocks.{name}"].shape[0]):
            parts = [tensors[f"{prefix}encoder.layer.{layer}.{key}"].T for key in keys]
            layers.append(np.concatenate(parts, axis=-1))
        arrays[f"blocks.{name}"] = np.stack(layers)
    return arrays


def _usual_taps(layers: int) -> tuple[int, ...]:
    """Return the four layers to read where a config names no four: one for each quarter."""
    if layers == SIZES["large"].layers:
        return SIZES["large"].taps
    return tuple(math.ceil(layers * quarter / 4) for quarter in (1, 2, 3, 4))
