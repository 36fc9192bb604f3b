"""Lite-Mono's encoder (Zhang et al., CVPR 2023): dilated convolutions, and attention by channel."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.depthwise import depthwise
from jaxdepth.kernels.transformer import biased_gelu, layer_norm
from jaxdepth.models.arrays import arrays_of
from jaxdepth.models.encoders.resnet import ConvNorm
from jaxdepth.models.layers import BatchNorm, Conv, Linear, filled, uniform
from jaxdepth.models.published import Renames, match

# By the end of the encoder's name: the stages' widths, and the last stage's dilations.
_SHORT, _LONG = (1, 2, 3, 2, 4, 6), (1, 2, 3, 1, 2, 3, 2, 4, 6)
SIZES = {
    "": ((48, 80, 128), _LONG),
    "_tiny": ((32, 64, 128), _SHORT),
    "_small": ((48, 80, 128), _SHORT),
    "_8m": ((64, 128, 224), _LONG),
}
_WIDER = {3: 5, 6: 10}  # the dilations of the models for 320 x 1024
_HEADS, _DROP_PATH = 8, 0.2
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


def _gelu(x: Float[Array, "*b c"]) -> Float[Array, "*b c"]:
    return biased_gelu(x, jnp.zeros(x.shape[-1]))


class LayerNorm(nnx.Module):
    def __init__(self, width: int) -> None:
        self.scale, self.bias = nnx.Param(filled(width, 1)), nnx.Param(filled(width, 0))

    def __call__(self, x: Float[Array, "*b c"]) -> Float[Array, "*b c"]:
        return layer_norm(x, self.scale[...], self.bias[...])


class Mlp(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.pwconv1, self.pwconv2 = (
            Linear(i * width, o * width, rngs=rngs) for i, o in ((1, 6), (6, 1))
        )
        self.gamma = nnx.Param(filled(width, 1e-6))

    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        return self.gamma[...] * self.pwconv2(_gelu(self.pwconv1(x)))


class DilatedBlock(nnx.Module):
    """Like the attention block, it gives what is added to its input."""

    def __init__(self, width: int, dilation: int, rngs: nnx.Rngs) -> None:
        self.dilation, self.spatial_kernel = dilation, uniform(rngs, (3, 3, width), 9)
        self.bn1, self.mlp = BatchNorm(width), Mlp(width, rngs)
        self.norm = LayerNorm(width)  # published, counted, and never used

    def __call__(self, x: Float[Array, "b h w c"], train: bool) -> Float[Array, "b h w c"]:
        return self.mlp(self.bn1(depthwise(x, self.spatial_kernel[...], 1, self.dilation), train))


class AttentionBlock(nnx.Module):
    def __init__(self, width: int, positions: bool, rngs: nnx.Rngs) -> None:
        self.position = Conv(64, width, 1, rngs=rngs) if positions else None
        self.norm_xca, self.norm, self.mlp = LayerNorm(width), LayerNorm(width), Mlp(width, rngs)
        self.qkv, self.proj = Linear(width, 3 * width, rngs=rngs), Linear(width, width, rngs=rngs)
        self.temperature = nnx.Param(filled(_HEADS, 1))
        self.gamma_xca = nnx.Param(filled(width, 1e-6))

    def __call__(self, x: Float[Array, "b h w c"], train: bool) -> Float[Array, "b h w c"]:
        b, h, w, c = x.shape
        if self.position is not None:
            x = x + self.position(jnp.asarray(_waves(h, w), x.dtype))
        by_head = self.qkv(self.norm_xca(x)).reshape(b, h * w, 3 * _HEADS, -1).transpose(0, 2, 3, 1)
        query, key, value = jnp.split(by_head.astype(jnp.float32), 3, axis=1)
        query, key = (
            y * jax.lax.rsqrt(jnp.sum(y * y, -1, keepdims=True) + 1e-12) for y in (query, key)
        )
        scores = self.temperature[...][:, None, None] * (query @ key.swapaxes(2, 3))
        mixed = (jax.nn.softmax(scores) @ value).reshape(b, c, h, w).transpose(0, 2, 3, 1)
        y = x + self.gamma_xca[...] * self.proj(mixed.astype(x.dtype))
        return self.mlp(self.norm(y.astype(x.dtype)))


def _waves(height: int, width: int) -> Float[np.ndarray, "1 h w 64"]:
    def along(size: int) -> Float[np.ndarray, "size 32"]:
        angles = (
            2
            * np.pi
            * np.arange(1, size + 1)[:, None]
            / (size + 1e-6)
            / 1e4 ** (np.arange(16) / 16)
        )
        return np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(size, 32)

    return np.concatenate(np.broadcast_arrays(along(height)[:, None], along(width)), axis=-1)[None]


class LiteMono(nnx.Module):
    strides: tuple[int, ...] = (4, 8, 16)

    def __init__(self, size: str, *, wider: bool = False, rngs: nnx.Rngs) -> None:
        self.channels, last = SIZES[size]
        first = self.channels[0]
        self.stem = nnx.List(
            [ConvNorm(i, first, 3, s, rngs) for i, s in ((3, 2), (first, 1), (first, 1))]
        )
        inputs = (first, 2 * first, 2 * self.channels[1])
        plan = zip(inputs, self.channels, strict=True)
        self.openings = nnx.List(
            [Conv(i + 3, o, 3, stride=2, bias=False, rngs=rngs) for i, o in plan]
        )
        stages: list[nnx.List[Any]] = []
        for width, dilations in zip(self.channels, ((1, 2, 3), (1, 2, 3), last), strict=True):
            blocks = [
                DilatedBlock(width, _WIDER.get(d, d) if wider else d, rngs) for d in dilations
            ]
            stages.append(nnx.List([*blocks, AttentionBlock(width, not stages, rngs)]))
        self.stages = nnx.List(stages)

    def __call__(
        self, image: Float[Array, "b h w 3"], train: bool = False, keys: Array | None = None
    ) -> list[Float[Array, "b _ _ _"]]:
        """In training, a key for each example drops blocks: more often the later ones."""
        chances = np.linspace(0, _DROP_PATH, sum(map(len, self.stages)), dtype=np.float32)
        kept: list[Array | int] = [1] * len(chances)
        if train and keys is not None:
            draws = jax.vmap(lambda key: jax.random.uniform(key, chances.shape))(keys)
            kept = [*((draws >= chances) / (1 - chances)).T[..., None, None, None]]
        x = pooled = ((image.astype(jnp.float32) - 0.45) / 0.225).astype(image.dtype)
        for unit in self.stem:
            x = _gelu(unit(x, train, relu=False))
        features, earlier = [], [x]
        for opening, stage in zip(self.openings, self.stages, strict=True):
            pooled = depthwise(pooled, jnp.full((3, 3, 3), 1 / 9), 2)
            x = opened = opening(jnp.concatenate([*earlier, pooled], axis=-1))
            for block in stage:
                x = (x + kept.pop(0) * block(x, train)).astype(x.dtype)
            features.append(x)
            earlier = [opened, x]
        return features

    def convert(self, tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From the authors' ImageNet file, less its classifier."""
        return match(
            flat_temperatures(tensors),
            arrays_of(self),
            RENAMES,
            r"(head|norm)\..*",
            "The Lite-Mono file",
        )


def flat_temperatures(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {key: np.ravel(x) if key.endswith("temperature") else x for key, x in tensors.items()}
