"""MPViT (Lee et al., CVPR 2022), as MonoViT (Zhao et al., 3DV 2022) uses it.

Unlike the classifier, it takes RGB in [0, 1] as it is, and its stem keeps half the size.
"""

from typing import Any, NamedTuple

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
from jaxdepth.models.arrays import Arrays, Tensors, arrays_of, assign
from jaxdepth.models.layers import BatchNorm, ConvNorm, filled, uniform
from jaxdepth.models.published import Renames, match


class _Size(NamedTuple):
    widths: tuple[int, ...]  # of each stage
    layers: tuple[int, ...]  # in each path of each stage
    mlp_ratio: int


SIZES = {
    "tiny": _Size((64, 96, 176, 216), (1, 2, 4, 1), 2),
    "xsmall": _Size((64, 128, 192, 256), (1, 2, 4, 1), 4),
    "small": _Size((64, 128, 216, 288), (1, 3, 6, 3), 4),
}
HEADS = 8
DROP_PATH = 0.2  # the chance that training drops a residual of the last layer
_PATHS = (2, 3, 3, 3)  # in each stage
_WINDOWS = ((3, 2), (5, 3), (7, 3))  # of the relative position encoding: its size, and its heads

NO_PRETRAINED = (
    "No model hub has the ImageNet weights of {name}. Download {name}.pth from its authors "
    "(github.com/youngwanLEE/MPViT; GPLv3 or commercial) and set encoder.weights to that file. Or "
    "set encoder.weights=random to train from scratch."
)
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
# The classifier, and each layer's copies of the weights that belong to its whole path.
UNUSED = r"cls_head\.cls\.(weight|bias)|.*\.MHCA_layers\.\d+\.(cpe|crpe|factoratt_crpe\.crpe)\..*"


def _with_hard_swish(
    unit: ConvNorm, x: Float[Array, "b h w i"], train: bool
) -> Float[Array, "b _ _ o"]:
    return jax.nn.hard_swish(unit(x, train, relu=False))


class PatchEmbedding(nnx.Module):
    """A separable 3 x 3 convolution."""

    def __init__(self, channels: int, stride: int, rngs: nnx.Rngs) -> None:
        self.stride = stride
        self.spatial_kernel = uniform(rngs, (3, 3, channels), 9)
        self.unit = ConvNorm(channels, channels, 1, 1, rngs)

    def __call__(self, x: Float[Array, "b h w c"], train: bool) -> Float[Array, "b oh ow c"]:
        x = depthwise(x, self.spatial_kernel[...], self.stride)
        return _with_hard_swish(self.unit, x, train)


class LocalPath(nnx.Module):
    """The residual convolutions beside the transformers."""

    def __init__(self, channels: int, rngs: nnx.Rngs) -> None:
        self.conv1 = ConvNorm(channels, channels, 1, 1, rngs)
        self.conv2 = ConvNorm(channels, channels, 1, 1, rngs)
        self.spatial_kernel = uniform(rngs, (3, 3, channels), 9)
        self.spatial_norm = BatchNorm(channels)

    def __call__(self, x: Float[Array, "b h w c"], train: bool) -> Float[Array, "b h w c"]:
        y = depthwise(_with_hard_swish(self.conv1, x, train), self.spatial_kernel[...])
        return self.conv2(jax.nn.hard_swish(self.spatial_norm(y, train)), train, x, relu=False)


def _attention(
    qkv: Float[Array, "b h w 3*c"], kernel: Float[Array, "7 7 c"], bias: Float[Array, " c"]
) -> Float[Array, "b h w c"]:
    """Apply factorised attention, whose cost is linear in the pixels, and relative positions."""
    query, key, value = jnp.split(qkv, 3, axis=-1)
    attend = _attend_by_head if dispatch.accelerator() else _attend_with_mask
    mixed = attend(query, key, value)
    return (mixed + query * (depthwise(value, kernel) + bias)).astype(qkv.dtype)


def _attend_by_head(
    query: Float[Array, "b h w c"], key: Float[Array, "b h w c"], value: Float[Array, "b h w c"]
) -> Float[Array, "b h w c"]:
    """Compute factorised attention with one product for each head."""
    head_width = query.shape[-1] // HEADS
    q, k, v = (x.reshape(len(x), -1, HEADS, head_width) for x in (query, key, value))
    weights = jax.nn.softmax(k.astype(jnp.float32), axis=1).astype(k.dtype)
    context = jnp.einsum("bnhi,bnhj->bhij", weights, v)
    return jnp.einsum("bnhi,bhij->bnhj", q, context).reshape(query.shape) * head_width**-0.5


def _attend_with_mask(
    query: Float[Array, "b h w c"], key: Float[Array, "b h w c"], value: Float[Array, "b h w c"]
) -> Float[Array, "b h w c"]:
    """Compute the same with one product over all channels, masked to the heads' blocks.

    Heads are 8 to 36 channels wide. On a CPU this is faster than eight such thin products, and it
    needs no transpose.
    """
    channels = query.shape[-1]
    head_width = channels // HEADS
    head = np.arange(channels) // head_width
    same_head = head[:, None] == head
    key = key.astype(jnp.float32)
    weights = jnp.exp(key - jax.lax.stop_gradient(jnp.max(key, axis=(1, 2), keepdims=True)))
    context = jnp.einsum("bhwi,bhwj->bij", weights, value.astype(jnp.float32))
    context *= same_head * head_width**-0.5 / weights.sum((1, 2))[..., None]
    return jnp.einsum("bhwi,bij->bhwj", query.astype(jnp.float32), context)


def _run_path(
    x: Float[Array, "b h w c"], path: Arrays, layers: Arrays, factors: Float[Array, "l 2 b"]
) -> Float[Array, "b h w c"]:
    """Apply the transformer layers of one path.

    Args:
        x: the path's embedded patches.
        path: the weights that all its layers use.
        layers: each layer's own weights, stacked.
        factors: the factor on each layer's two residuals.
    """
    window_kernel, window_bias = _joined_windows(path)

    def layer(x: Array, inputs: tuple[Arrays, Array]) -> tuple[Array, None]:
        weights, factor = inputs
        factor = factor[..., None, None, None]

        def product(y: Array, name: str) -> Array:
            return convolve(y, weights[f"{name}_kernel"][None, None])

        def linear(y: Array, name: str) -> Array:
            return (product(y, name) + weights[f"{name}_bias"]).astype(y.dtype)

        x = (x + depthwise(x, path["position_kernel"]) + path["position_bias"]).astype(x.dtype)

        y = linear(layer_norm(x, weights["norm1_scale"], weights["norm1_bias"]), "qkv")
        residual = factor[0] * linear(_attention(y, window_kernel, window_bias), "proj")
        x = (x + residual).astype(x.dtype)

        y = product(layer_norm(x, weights["norm2_scale"], weights["norm2_bias"]), "fc1")
        residual = factor[1] * linear(biased_gelu(y, weights["fc1_bias"]), "fc2")
        return (x + residual).astype(x.dtype), None

    # On a CPU, recomputing a layer is faster than stacking its activations for the backward pass.
    body = recomputed(layer, always=not dispatch.accelerator())
    x, _ = jax.lax.scan(body, x, (layers, factors))
    return x


def _joined_windows(path: Arrays) -> tuple[Float[Array, "7 7 c"], Float[Array, " c"]]:
    """Return the relative position encoding as one kernel, padded to 7 x 7, and one bias."""
    kernels = []
    biases = []
    for index, (size, _) in enumerate(_WINDOWS):
        margin = ((7 - size) // 2,) * 2
        kernels.append(jnp.pad(path[f"window{index}_kernel"], (margin, margin, (0, 0))))
        biases.append(path[f"window{index}_bias"])
    return jnp.concatenate(kernels, axis=-1), jnp.concatenate(biases)


class Stage(nnx.Module):
    """Halves the size. Paths and their layers are stacked and scanned, so one layer is compiled."""

    def __init__(
        self, channels: int, outputs: int, paths: int, layers: int, mlp_ratio: int, rngs: nnx.Rngs
    ) -> None:
        self.path_count = paths
        self.layer_count = layers
        self.embeddings = nnx.List(
            [PatchEmbedding(channels, 2 if path == 0 else 1, rngs) for path in range(paths)]
        )
        self.local = LocalPath(channels, rngs)
        self.paths = _path_weights(channels, paths, rngs)
        self.layers = _layer_weights(channels, (paths, layers), mlp_ratio, rngs)
        self.aggregate = ConvNorm((1 + paths) * channels, outputs, 1, 1, rngs)

    def __call__(
        self, x: Float[Array, "b h w c"], train: bool, factors: Float[Array, "p l 2 b"]
    ) -> Float[Array, "b h//2 w//2 o"]:
        embedded = []
        for embedding in self.embeddings:
            x = embedding(x, train)
            embedded.append(x)
        inputs: Any = (
            jnp.stack(embedded),
            {name: variable[...] for name, variable in self.paths.items()},
            {name: variable[...] for name, variable in self.layers.items()},
            factors,
        )
        if dispatch.accelerator():  # side by side, the paths take a third of the launches
            paths = jax.vmap(_run_path)(*inputs)
        else:
            paths = jax.lax.map(lambda arguments: _run_path(*arguments), inputs)
        joined = jnp.concatenate([self.local(embedded[0], train), *paths], axis=-1)
        return _with_hard_swish(self.aggregate, joined, train)


def _path_weights(channels: int, paths: int, rngs: nnx.Rngs) -> nnx.Dict:
    """Return the depthwise position encodings of every path, stacked."""
    filters = {
        f"window{index}": (size, heads * channels // HEADS)
        for index, (size, heads) in enumerate(_WINDOWS)
    }
    filters["position"] = (3, channels)
    weights = {}
    for name, (size, width) in filters.items():
        weights[f"{name}_kernel"] = uniform(rngs, (paths, size, size, width), size * size)
        weights[f"{name}_bias"] = nnx.Param(filled((paths, width), 0))
    return nnx.Dict(weights)


def _layer_weights(
    channels: int, leading_axes: tuple[int, int], mlp_ratio: int, rngs: nnx.Rngs
) -> nnx.Dict:
    """Return the weights of every layer of every path, stacked."""
    linear_shapes = {
        "qkv": (channels, 3 * channels),
        "proj": (channels, channels),
        "fc1": (channels, mlp_ratio * channels),
        "fc2": (mlp_ratio * channels, channels),
    }
    weights = {}
    for name, (inputs, outputs) in linear_shapes.items():
        weights[f"{name}_kernel"] = uniform(rngs, (*leading_axes, inputs, outputs), inputs)
        weights[f"{name}_bias"] = nnx.Param(filled((*leading_axes, outputs), 0))
    for name in ("norm1", "norm2"):
        weights[f"{name}_scale"] = nnx.Param(filled((*leading_axes, channels), 1))
        weights[f"{name}_bias"] = nnx.Param(filled((*leading_axes, channels), 0))
    return nnx.Dict(weights)


class MPViT(nnx.Module):
    """A multi-path vision transformer, whose feature maps are the stem's and each stage's."""

    strides: tuple[int, ...] = (2, 4, 8, 16, 32)

    def __init__(self, size: str, *, rngs: nnx.Rngs) -> None:
        widths, layers, mlp_ratio = SIZES[size]
        self.channels = (*widths, widths[-1])
        self.stem = nnx.List([ConvNorm(3, 32, 3, 2, rngs), ConvNorm(32, 64, 3, 1, rngs)])
        self.stages = nnx.List(
            [
                Stage(widths[n], self.channels[n + 1], _PATHS[n], layers[n], mlp_ratio, rngs)
                for n in range(4)
            ]
        )

    def __call__(
        self, image: Float[Array, "b h w 3"], train: bool = False, keys: Array | None = None
    ) -> list[Float[Array, "b _ _ _"]]:
        """Return the feature maps. In training, a key for each example drops residuals."""
        factors = self._residual_factors(image.shape[0], keys if train else None)
        x = image
        for unit in self.stem:
            x = _with_hard_swish(unit, x, train)
        features = [x]
        first_layer = 0
        for stage in self.stages:
            end = first_layer + stage.layer_count
            features.append(
                stage(features[-1], train, factors[: stage.path_count, first_layer:end])
            )
            first_layer = end
        return features

    def _residual_factors(self, batch: int, keys: Array | None) -> Float[Array, "p l 2 b"]:
        """Return the factor on each residual. Those of later layers are dropped more often."""
        layers = sum(stage.layer_count for stage in self.stages)
        shape = (max(_PATHS), layers, 2)
        if keys is None:
            return jnp.ones((*shape, batch))
        chances = np.linspace(0, DROP_PATH, layers, dtype=np.float32)[:, None, None]
        draws = jax.vmap(lambda key: jax.random.uniform(key, shape), out_axes=3)(keys)
        return (draws >= chances) / (1 - chances)


def load(encoder: MPViT, tensors: Tensors, source: str) -> None:
    """Put the authors' ImageNet state dictionary into the encoder."""
    assign(encoder, match(tensors, arrays_of(encoder), RENAMES, UNUSED, source), source)
