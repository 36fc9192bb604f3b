"""DINOv2's sizes and tensors, as `transformers` stores them."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxdepth.models.arrays import check_shapes
from jaxdepth.runtime.errors import InputError

Tensors = dict[str, np.ndarray]
PATCH = 14
_FIXED = {
    "patch_size": PATCH,
    "num_channels": 3,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-6,
    "qkv_bias": True,
    "use_swiglu_ffn": False,
    "apply_layernorm": True,
}
_PATCHES = "embeddings.patch_embeddings.projection"
_LINEARS = {
    "qkv": [f"attention.attention.{part}" for part in ("query", "key", "value")],
    "out": ["attention.output.dense"],
    "fc1": ["mlp.fc1"],
    "fc2": ["mlp.fc2"],
}
# Each of our arrays stacks the layers, and joins these tensors of each along its last axis.
_BLOCKS = {
    **{f"{name}_kernel": [f"{key}.weight" for key in keys] for name, keys in _LINEARS.items()},
    **{f"{name}_bias": [f"{key}.bias" for key in keys] for name, keys in _LINEARS.items()},
    **{f"norm{n}_scale": [f"norm{n}.weight"] for n in (1, 2)},
    **{f"norm{n}_bias": [f"norm{n}.bias"] for n in (1, 2)},
    **{f"gain{n}": [f"layer_scale{n}.lambda1"] for n in (1, 2)},
}
# Our name, its key, and the axes of size one that the published tensor begins with.
_OTHERS = (
    ("patch_bias", f"{_PATCHES}.bias", 0),
    ("class_token", "embeddings.cls_token", 2),
    ("positions", "embeddings.position_embeddings", 1),
    ("registers", "embeddings.register_tokens", 1),
    ("norm_scale", "layernorm.weight", 0),
    ("norm_bias", "layernorm.bias", 0),
)


class Architecture(NamedTuple):
    """As text, it is the setting `encoder.architecture`."""

    width: int = 384
    heads: int = 6
    layers: int = 12
    registers: int = 0
    grid: int = 37  # of the learned positions
    mlp_ratio: int = 4
    taps: tuple[int, ...] = (3, 6, 9, 12)  # the layers that a decoder reads, from 1

    def __str__(self) -> str:
        values = self._asdict() | {"taps": ":".join(map(str, self.taps))}
        return ",".join(f"{name}={value}" for name, value in values.items())

    @classmethod
    def parse(cls, text: str) -> "Architecture":
        if not re.fullmatch(re.sub(r"\d+", r"\\d+", str(cls())), text):
            raise InputError(f"encoder.architecture has the form {cls()}, not {text}.")
        width, heads, layers, registers, grid, ratio, *taps = map(int, re.findall(r"\d+", text))
        if not (heads and width % heads == 0 and all(1 <= tap <= layers for tap in taps)):
            raise InputError(
                f"In {text}, heads must divide the width, and taps be among the layers."
            )
        return cls(width, heads, layers, registers, grid, ratio, tuple(taps))

    @classmethod
    def of_config(cls, config: Mapping[str, Any], source: str) -> "Architecture":
        """Files leave out what equals `transformers`' defaults."""
        if (kind := config.get("model_type")) not in ("dinov2", "dinov2_with_registers"):
            raise InputError(f"{source} is a model of type {kind}, not DINOv2.")
        require(config, _FIXED, source)
        layers, taps = config.get("num_hidden_layers", 12), config.get("out_indices") or ()
        if len(taps) != 4:
            taps = LARGE.taps if layers == 24 else [-(-layers * n // 4) for n in (1, 2, 3, 4)]
        found = cls(
            config.get("hidden_size", 768),
            config.get("num_attention_heads", 12),
            layers,
            0 if kind == "dinov2" else config.get("num_register_tokens", 4),
            config.get("image_size", 224) // PATCH,
            config.get("mlp_ratio", 4),
            tuple(tap if tap >= 0 else tap + layers + 1 for tap in taps),
        )
        return cls.parse(str(found))

    def to_config(self) -> dict[str, Any]:
        return _FIXED | {
            "model_type": "dinov2",
            "hidden_size": self.width,
            "num_attention_heads": self.heads,
            "num_hidden_layers": self.layers,
            "image_size": PATCH * self.grid,
            "mlp_ratio": self.mlp_ratio,
            "out_indices": list(self.taps),
            "reshape_hidden_states": False,
        }


LARGE = Architecture(1024, 16, 24, taps=(5, 12, 18, 24))
SIZES = {"small": Architecture(), "base": Architecture(768, 12), "large": LARGE}


def require(config: Mapping[str, Any], fixed: Mapping[str, Any], source: str) -> None:
    """Refuses a variant that would load, and then compute something else."""
    for key, value in fixed.items():
        if config.get(key, value) != value:
            raise InputError(f"{source} has {key} = {config[key]}. Only {value} is supported.")


def publish(arrays: Mapping[str, Any], prefix: str = "") -> Tensors:
    """Our arrays under their published keys, as views."""
    tensors = {f"{_PATCHES}.weight": np.transpose(arrays["patch_kernel"], (3, 2, 0, 1))}
    for name, key, axes in _OTHERS:
        if name in arrays:
            tensors[key] = np.expand_dims(arrays[name], tuple(range(axes)))
    for name, keys in _BLOCKS.items():
        for n, joined in enumerate(np.asarray(arrays[f"blocks.{name}"])):
            for key, part in zip(keys, np.split(joined, len(keys), axis=-1), strict=True):
                tensors[f"encoder.layer.{n}.{key}"] = part.T
    return {prefix + key: tensor for key, tensor in tensors.items()}


def convert(tensors: Tensors, like: Mapping[str, Any], source: str, prefix: str = "") -> Tensors:
    """The reverse, for an encoder whose arrays are `like` these. A wrong tensor is named."""
    blank = {name: np.broadcast_to(np.float32(0), array.shape) for name, array in like.items()}
    used = {k: v for k, v in tensors.items() if k != f"{prefix}embeddings.mask_token"}
    check_shapes(used, publish(blank, prefix), source)
    arrays = {"patch_kernel": tensors[f"{prefix}{_PATCHES}.weight"].transpose(2, 3, 1, 0)}
    for name, key, _ in _OTHERS:
        if name in like:
            arrays[name] = tensors[prefix + key].reshape(like[name].shape)
    for name, keys in _BLOCKS.items():
        layers = (f"{prefix}encoder.layer.{n}" for n in range(like["blocks.gain1"].shape[0]))
        rows = [np.concatenate([tensors[f"{at}.{key}"].T for key in keys], -1) for at in layers]
        arrays[f"blocks.{name}"] = np.stack(rows)
    return arrays
