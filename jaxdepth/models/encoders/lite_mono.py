"""Lite-Mono's encoder (Zhang et al., CVPR 2023): dilated convolutions, and attention by channel."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.depthwise import depthwise
from jaxdepth.kernels.transformer import biased_gelu, layer_norm
from jaxdepth.models.arrays import Tensors, arrays_of, assign
from jaxdepth.models.layers import (
    BatchNorm,
    Conv,
    ConvNorm,
    Linear,
    filled,
    standardise_channels_alike,
    uniform,
)
from jaxdepth.models.published import Renames, match


class _Size(NamedTuple):
    widths: tuple[int, ...]  # of the three stages
    last_dilations: tuple[int, ...]  # of the last stage's blocks


# By the end of the encoder's name.
SIZES = {
    "": _Size((48, 80, 128), (1, 2, 3, 1, 2, 3, 2, 4, 6)),
    "_tiny": _Size((32, 64, 128), (1, 2, 3, 2, 4, 6)),
    "_small": _Size((48, 80, 128), (1, 2, 3, 2, 4, 6)),
    "_8m": _Size((64, 128, 224), (1, 2, 3, 1, 2, 3, 2, 4, 6)),
}
_WIDER_DILATIONS = {3: 5, 6: 10}  # of the models for 320 x 1024
_HEADS = 8
_DROP_PATH = 0.2  # the chance that training drops the last block

NO_PRETRAINED = (
    "No model hub has the ImageNet weights of {name}. Download them from its authors "
    "(github.com/noahzn/Lite-Mono) and set encoder.weights to that file, or else to random."
)
RENAMES: Renames = (
    (r"^stem\.(\d)\.norm", r"downsample_layers.0.\1.bn_gelu.bn"),
    (r"^stem\.", "downsample_layers.0."),
    (r"^openings\.0", "stem2.0.conv"),
    (r"^openings\.(\d)", r"downsample_layers.\1.0.conv"),
    (r"\.mlp\.", "."),
    (r"\.spatial\.", ".ddwconv.conv."),
    (r"\.(qkv|proj|temperature)\b", r".xca.\1"),
    (r"\.position\.", ".pos_embd.token_projection."),
)
_CLASSIFIER_KEYS = r"(head|norm)\..*"


def _gelu(x: Float[Array, "*b c"]) -> Float[Array, "*b c"]:
    return biased_gelu(x, jnp.zeros(x.shape[-1]))


class LayerNorm(nnx.Module):
    """Normalises the last axis."""

    def __init__(self, channels: int) -> None:
        self.scale = nnx.Param(filled(channels, 1))
        self.bias = nnx.Param(filled(channels, 0))

    def __call__(self, x: Float[Array, "*b c"]) -> Float[Array, "*b c"]:
        return layer_norm(x, self.scale[...], self.bias[...])


class Mlp(nnx.Module):
    """Two linear layers, whose output starts near 0."""

    def __init__(self, channels: int, rngs: nnx.Rngs) -> None:
        self.pwconv1 = Linear(channels, 6 * channels, rngs=rngs)
        self.pwconv2 = Linear(6 * channels, channels, rngs=rngs)
        self.gamma = nnx.Param(filled(channels, 1e-6))

    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        return self.gamma[...] * self.pwconv2(_gelu(self.pwconv1(x)))


class DilatedBlock(nnx.Module):
    """A dilated depthwise convolution and an MLP. It returns the residual alone."""

    def __init__(self, channels: int, dilation: int, rngs: nnx.Rngs) -> None:
        self.dilation = dilation
        self.spatial_kernel = uniform(rngs, (3, 3, channels), 9)
        self.bn1 = BatchNorm(channels)
        self.mlp = Mlp(channels, rngs)
        self.norm = LayerNorm(channels)  # the published files have it, and it is never used

    def __call__(self, x: Float[Array, "b h w c"], train: bool) -> Float[Array, "b h w c"]:
        return self.mlp(self.bn1(depthwise(x, self.spatial_kernel[...], 1, self.dilation), train))


class AttentionBlock(nnx.Module):
    """Attention between channels, and an MLP. It returns the residual alone."""

    def __init__(self, channels: int, adds_positions: bool, rngs: nnx.Rngs) -> None:
        self.position = Conv(64, channels, 1, rngs=rngs) if adds_positions else None
        self.norm_xca = LayerNorm(channels)
        self.norm = LayerNorm(channels)
        self.mlp = Mlp(channels, rngs)
        self.qkv = Linear(channels, 3 * channels, rngs=rngs)
        self.proj = Linear(channels, channels, rngs=rngs)
        self.temperature = nnx.Param(filled(_HEADS, 1))
        self.gamma_xca = nnx.Param(filled(channels, 1e-6))

    def __call__(self, x: Float[Array, "b h w c"], train: bool) -> Float[Array, "b h w c"]:
        batch, height, width, channels = x.shape
        if self.position is not None:
            x = x + self.position(jnp.asarray(_position_encoding(height, width), x.dtype))
        qkv = self.qkv(self.norm_xca(x)).reshape(batch, height * width, 3 * _HEADS, -1)
        query, key, value = jnp.split(qkv.transpose(0, 2, 3, 1).astype(jnp.float32), 3, axis=1)
        query = _unit_length(query)
        key = _unit_length(key)
        scores = self.temperature[...][:, None, None] * (query @ key.swapaxes(2, 3))
        mixed = (jax.nn.softmax(scores) @ value).reshape(batch, channels, height, width)
        mixed = mixed.transpose(0, 2, 3, 1)
        y = x + self.gamma_xca[...] * self.proj(mixed.astype(x.dtype))
        return self.mlp(self.norm(y.astype(x.dtype)))


def _unit_length(x: Float[Array, "*b n"]) -> Float[Array, "*b n"]:
    return x * jax.lax.rsqrt(jnp.sum(x * x, -1, keepdims=True) + 1e-12)


def _position_encoding(height: int, width: int) -> Float[np.ndarray, "1 h w 64"]:
    """Return the sines and cosines of each pixel's row, and then those of its column."""

    def waves(size: int) -> Float[np.ndarray, "size 32"]:
        turns = 2 * np.pi * np.arange(1, size + 1)[:, None] / (size + 1e-6)
        angles = turns / 1e4 ** (np.arange(16) / 16)
        return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(size, 32)

    of_rows, of_columns = np.broadcast_arrays(waves(height)[:, None], waves(width))
    return np.concatenate([of_rows, of_columns], axis=-1)[None]


class LiteMono(nnx.Module):
    """Three stages of dilated blocks, each of which ends with an attention block.

    Args:
        size: a key of `SIZES`.
        wider: whether it has the dilations of the models for 320 x 1024.
        rngs: the source of the initial weights.
    """

    strides: tuple[int, ...] = (4, 8, 16)

    def __init__(self, size: str, *, wider: bool = False, rngs: nnx.Rngs) -> None:
        self.channels = SIZES[size].widths
        first, second, _ = self.channels
        self.stem = nnx.List(
            [
                ConvNorm(3, first, 3, 2, rngs),
                ConvNorm(first, first, 3, 1, rngs),
                ConvNorm(first, first, 3, 1, rngs),
            ]
        )
        # A stage's opening sees the input and the output of the stage before, and the image.
        opening_inputs = (first + 3, 2 * first + 3, 2 * second + 3)
        self.openings = nnx.List(
            [
                Conv(inputs, outputs, 3, stride=2, bias=False, rngs=rngs)
                for inputs, outputs in zip(opening_inputs, self.channels, strict=True)
            ]
        )
        stages: list[nnx.List[Any]] = []
        stage_dilations = ((1, 2, 3), (1, 2, 3), SIZES[size].last_dilations)
        for channels, dilations in zip(self.channels, stage_dilations, strict=True):
            if wider:
                dilations = tuple(_WIDER_DILATIONS.get(usual, usual) for usual in dilations)
            blocks = [DilatedBlock(channels, dilation, rngs) for dilation in dilations]
            attention = AttentionBlock(channels, adds_positions=not stages, rngs=rngs)
            stages.append(nnx.List([*blocks, attention]))
        self.stages = nnx.List(stages)

    def __call__(
        self, image: Float[Array, "b h w 3"], train: bool = False, keys: Array | None = None
    ) -> list[Float[Array, "b _ _ _"]]:
        """Return the feature maps. In training, a key for each example drops blocks at random."""
        factors = iter(self._block_factors(keys if train else None))
        pooled_image = standardise_channels_alike(image)
        x = pooled_image
        for unit in self.stem:
            x = _gelu(unit(x, train, relu=False))

        features = []
        from_stage_before = [x]
        for opening, stage in zip(self.openings, self.stages, strict=True):
            pooled_image = depthwise(pooled_image, jnp.full((3, 3, 3), 1 / 9), 2)
            stage_input = opening(jnp.concatenate([*from_stage_before, pooled_image], axis=-1))
            x = stage_input
            for block in stage:
                x = (x + next(factors) * block(x, train)).astype(x.dtype)
            features.append(x)
            from_stage_before = [stage_input, x]
        return features

    def _block_factors(self, keys: Array | None) -> list[Float[Array, "b 1 1 1"] | int]:
        """Return the factor on each block's residual. Later blocks are dropped more often."""
        count = sum(len(stage) for stage in self.stages)
        if keys is None:
            return [1] * count
        chances = np.linspace(0, _DROP_PATH, count, dtype=np.float32)
        draws = jax.vmap(lambda key: jax.random.uniform(key, (count,)))(keys)
        factors = (draws >= chances) / (1 - chances)
        return list(factors.T[..., None, None, None])


def load(encoder: LiteMono, tensors: Tensors, source: str) -> None:
    """Put the authors' ImageNet state dictionary into the encoder."""
    tensors = flat_temperatures(tensors)
    assign(encoder, match(tensors, arrays_of(encoder), RENAMES, _CLASSIFIER_KEYS, source), source)


def flat_temperatures(tensors: Tensors) -> Tensors:
    """Return published tensors with each attention's temperatures as a vector, as ours are."""
    return {
        key: np.ravel(tensor) if key.endswith("temperature") else tensor
        for key, tensor in tensors.items()
    }
