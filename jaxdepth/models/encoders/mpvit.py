"""MPViT (Lee et al., CVPR 2022), as MonoViT (Zhao et al., 3DV 2022) uses it.

Unlike the classifier, it takes RGB in [0, 1] as it is, and its stem keeps half the size.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels import dispatch
from jaxdepth.kernels.blocks import recomputed
from jaxdepth.kernels.convolution import convolve
from jaxdepth.kernels.depthwise import depthwise
from jaxdepth.kernels.transformer import biased_gelu, layer_norm
from jaxdepth.models.arrays import Arrays, arrays_of
from jaxdepth.models.encoders.resnet import ConvNorm
from jaxdepth.models.layers import BatchNorm, filled, uniform
from jaxdepth.models.published import Renames, match

# Each stage's width and layers, and the MLP's ratio.
SIZES = {
    "tiny": ((64, 96, 176, 216), (1, 2, 4, 1), 2),
    "xsmall": ((64, 128, 192, 256), (1, 2, 4, 1), 4),
    "small": ((64, 128, 216, 288), (1, 3, 6, 3), 4),
}
HEADS, DROP_PATH = 8, 0.2
_PATHS = (2, 3, 3, 3)
_WINDOWS = ((3, 2), (5, 3), (7, 3))  # of the relative position encoding: size, and heads

RENAMES: Renames = (
    (r"^stages\.(\d)\.embeddings\.(\d)", r"patch_embed_stages.\1.patch_embeds.\2.patch_conv"),
    (r"patch_conv\.unit\.conv", "patch_conv.pwconv"),
    (r"\.(unit\.)?norm\.", ".bn."),
    (r"^stages", "mhca_stages"),
    (r"\.local\.", ".InvRes."),
    (r"\.spatial\.", ".dwconv."),
    (r"\.spatial_norm\.", ".norm."),
    (r"\.paths\.position", ".mhca_blks.{}.cpe.proj"),
    (r"\.paths\.window", ".mhca_blks.{}.crpe.conv_list."),
    (r"\.layers\.(qkv|proj)", r".layers.factoratt_crpe.\1"),
    (r"\.layers\.fc", ".layers.mlp.fc"),
    (r"\.layers\.", ".mhca_blks.{}.MHCA_layers.{}."),
)
# The classifier, and each layer's copies of what its path shares.
UNUSED = r"cls_head\.cls\.(weight|bias)|.*\.MHCA_layers\.\d+\.(cpe|crpe|factoratt_crpe\.crpe)\..*"


def _activated(unit: ConvNorm, x: Float[Array, "b h w i"], train: bool) -> Float[Array, "b _ _ o"]:
    return jax.nn.hard_swish(unit(x, train, relu=False))


class PatchEmbedding(nnx.Module):
    """A separable 3 x 3 convolution."""

    def __init__(self, width: int, stride: int, rngs: nnx.Rngs) -> None:
        self.stride, self.spatial_kernel = stride, uniform(rngs, (3, 3, width), 9)
        self.unit = ConvNorm(width, width, 1, 1, rngs)

    def __call__(self, x: Float[Array, "b h w c"], train: bool) -> Float[Array, "b oh ow c"]:
        return _activated(self.unit, depthwise(x, self.spatial_kernel[...], self.stride), train)


class LocalPath(nnx.Module):
    """The residual convolutions beside the transformers."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.conv1, self.conv2 = (ConvNorm(width, width, 1, 1, rngs) for _ in range(2))
        self.spatial_kernel, self.spatial_norm = uniform(rngs, (3, 3, width), 9), BatchNorm(width)

    def __call__(self, x: Float[Array, "b h w c"], train: bool) -> Float[Array, "b h w c"]:
        y = depthwise(_activated(self.conv1, x, train), self.spatial_kernel[...])
        return self.conv2(jax.nn.hard_swish(self.spatial_norm(y, train)), train, x, relu=False)


def _attention(
    qkv: Float[Array, "b h w c3"], kernel: Float[Array, "7 7 c"], bias: Float[Array, " c"]
) -> Float[Array, "b h w c"]:
    """Factorised attention, whose cost is linear in the pixels.

    Heads are 8 to 36 channels wide. On a CPU, one product over all channels, masked to the heads'
    blocks, is faster than eight such thin ones, and needs no transpose.
    """
    query, key, value = jnp.split(qkv, 3, axis=-1)
    width = query.shape[-1]
    if dispatch.accelerator():
        q, k, v = (x.reshape(len(x), -1, HEADS, width // HEADS) for x in (query, key, value))
        shares = jax.nn.softmax(k.astype(jnp.float32), axis=1).astype(k.dtype)
        mixed = jnp.einsum("bnhi,bhij->bnhj", q, jnp.einsum("bnhi,bnhj->bhij", shares, v))
        mixed = mixed.reshape(query.shape) * (width // HEADS) ** -0.5
        return (mixed + query * (depthwise(value, kernel) + bias)).astype(qkv.dtype)
    head = np.arange(width) // (width // HEADS)
    key = key.astype(jnp.float32)
    weights = jnp.exp(key - jax.lax.stop_gradient(jnp.max(key, axis=(1, 2), keepdims=True)))
    context = jnp.einsum("bhwi,bhwj->bij", weights, value.astype(jnp.float32))
    context *= (head[:, None] == head) * (width // HEADS) ** -0.5 / weights.sum((1, 2))[..., None]
    mixed = jnp.einsum("bhwi,bij->bhwj", query.astype(jnp.float32), context)
    return (mixed + query * (depthwise(value, kernel) + bias)).astype(qkv.dtype)


def _transform(
    x: Float[Array, "b h w c"], path: Arrays, layers: Arrays, kept: Float[Array, "l 2 b"]
) -> Float[Array, "b h w c"]:
    """One path. `kept` is the factor on each layer's two residuals."""
    kernels = [path[f"window{n}_kernel"] for n in range(len(_WINDOWS))]
    kernel = jnp.concatenate(
        [jnp.pad(k, [(3 - len(k) // 2,) * 2] * 2 + [(0, 0)]) for k in kernels], -1
    )
    bias = jnp.concatenate([path[f"window{n}_bias"] for n in range(len(_WINDOWS))])

    def layer(x: Array, inputs: tuple[Arrays, Array]) -> tuple[Array, None]:
        w, factors = inputs[0], inputs[1][..., None, None, None]

        def linear(y: Array, name: str) -> Array:
            return (convolve(y, w[f"{name}_kernel"][None, None]) + w[f"{name}_bias"]).astype(
                y.dtype
            )

        x = (x + depthwise(x, path["position_kernel"]) + path["position_bias"]).astype(x.dtype)
        y = linear(layer_norm(x, w["norm1_scale"], w["norm1_bias"]), "qkv")
        x = (x + factors[0] * linear(_attention(y, kernel, bias), "proj")).astype(x.dtype)
        y = convolve(layer_norm(x, w["norm2_scale"], w["norm2_bias"]), w["fc1_kernel"][None, None])
        return (x + factors[1] * linear(biased_gelu(y, w["fc1_bias"]), "fc2")).astype(x.dtype), None

    # On a CPU, recomputing a layer is faster than stacking its activations for the backward pass.
    body = recomputed(layer, always=not dispatch.accelerator())
    return jax.lax.scan(body, x, (layers, kept))[0]


class Stage(nnx.Module):
    """Halves the size. Paths and their layers are stacked and scanned, so one layer is compiled."""

    def __init__(
        self, width: int, outputs: int, paths: int, layers: int, ratio: int, rngs: nnx.Rngs
    ) -> None:
        self.shape = (paths, layers)
        self.embeddings = nnx.List(
            [PatchEmbedding(width, 1 + (p == 0), rngs) for p in range(paths)]
        )
        self.local = LocalPath(width, rngs)
        filters = {f"window{n}": (k, h * width // HEADS) for n, (k, h) in enumerate(_WINDOWS)}
        shared, own = {}, {}
        for name, (size, channels) in (filters | {"position": (3, width)}).items():
            shared[f"{name}_kernel"] = uniform(rngs, (paths, size, size, channels), size * size)
            shared[f"{name}_bias"] = nnx.Param(filled((paths, channels), 0))
        sizes = {"qkv": (1, 3), "proj": (1, 1), "fc1": (1, ratio), "fc2": (ratio, 1)}
        for name, (i, o) in sizes.items():
            own[f"{name}_kernel"] = uniform(rngs, (*self.shape, i * width, o * width), i * width)
            own[f"{name}_bias"] = nnx.Param(filled((*self.shape, o * width), 0))
        for name in ("norm1_scale", "norm1_bias", "norm2_scale", "norm2_bias"):
            own[name] = nnx.Param(filled((*self.shape, width), name.endswith("scale")))
        self.paths, self.layers = nnx.Dict(shared), nnx.Dict(own)
        self.aggregate = ConvNorm((1 + paths) * width, outputs, 1, 1, rngs)

    def __call__(
        self, x: Float[Array, "b h w c"], train: bool, kept: Float[Array, "p l 2 b"]
    ) -> Float[Array, "b h//2 w//2 o"]:
        embedded = [x := embedding(x, train) for embedding in self.embeddings]
        weights = ({k: v[...] for k, v in part.items()} for part in (self.paths, self.layers))
        inputs: Any = (jnp.stack(embedded), *weights, kept)
        if dispatch.accelerator():  # side by side, the paths take a third of the launches
            paths = jax.vmap(_transform)(*inputs)
        else:
            paths = jax.lax.map(lambda each: _transform(*each), inputs)
        joined = jnp.concatenate([self.local(embedded[0], train), *paths], axis=-1)
        return _activated(self.aggregate, joined, train)


class MPViT(nnx.Module):
    """Its features are the stem's and each stage's."""

    strides: tuple[int, ...] = (2, 4, 8, 16, 32)
    has_blocks = True

    def __init__(self, size: str, *, rngs: nnx.Rngs) -> None:
        widths, layers, ratio = SIZES[size]
        self.channels = (*widths, widths[-1])
        self.stem = nnx.List([ConvNorm(3, 32, 3, 2, rngs), ConvNorm(32, 64, 3, 1, rngs)])
        plan = zip(widths, self.channels[1:], _PATHS, layers, strict=True)
        self.stages = nnx.List([Stage(*stage, ratio, rngs) for stage in plan])

    def __call__(
        self, image: Float[Array, "b h w 3"], train: bool = False, keys: Array | None = None
    ) -> list[Float[Array, "b _ _ _"]]:
        """In training, a key for each example drops residuals: more often in later layers."""
        count = sum(stage.shape[1] for stage in self.stages)
        kept = jnp.ones((max(_PATHS), count, 2, image.shape[0]))
        if train and keys is not None:
            chance = np.linspace(0, DROP_PATH, count, dtype=np.float32)[:, None, None]
            draws = jax.vmap(lambda key: jax.random.uniform(key, kept.shape[:3]), out_axes=3)(keys)
            kept = (draws >= chance) / (1 - chance)
        features, first = (
            [_activated(self.stem[1], _activated(self.stem[0], image, train), train)],
            0,
        )
        for stage in self.stages:
            paths, layers = stage.shape
            features.append(stage(features[-1], train, kept[:paths, first : first + layers]))
            first += layers
        return features

    def convert(self, tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Renames, transposes and stacks the authors' state dictionary."""
        return match(tensors, arrays_of(self), RENAMES, UNUSED, "The MPViT file")
