"""DINOv2 (Oquab et al., 2023), with the layout of `transformers`."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.convolution import dense
from jaxdepth.kernels.transformer import attention, biased_gelu, layer_norm
from jaxdepth.models.layers import filled, standardise_image, uniform
from jaxdepth.system.errors import InputError

PATCH, CELL, GRID = 14, 16, 37


def _interpolation(size: int, new_size: int, cubic: bool) -> Float[np.ndarray, "new_size size"]:
    """The matrix of PyTorch's bilinear or bicubic resize. JAX's cubic kernel is another one."""
    position = (np.arange(new_size) + 0.5) * size / new_size - 0.5
    taps = np.floor(position)[:, None] + np.arange(-1, 3)
    d, a = np.abs(taps - position[:, None]), -0.75
    spline = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((new_size, size), np.float32)
    at = (np.arange(new_size)[:, None], np.clip(taps, 0, size - 1).astype(int))
    np.add.at(matrix, at, spline if cubic else np.maximum(1 - d, 0))
    return matrix


def _block(x: Float[Array, "b n c"], w: dict[str, Array]) -> Float[Array, "b n c"]:
    def linear(y: Array, name: str) -> Array:
        return (dense(y, w[f"{name}_kernel"]) + w[f"{name}_bias"]).astype(y.dtype)

    y = attention(linear(layer_norm(x, w["norm1_scale"], w["norm1_bias"]), "qkv"))
    x = (x + linear(y, "out") * w["gain1"]).astype(x.dtype)
    y = dense(layer_norm(x, w["norm2_scale"], w["norm2_bias"]), w["fc1_kernel"])
    y = biased_gelu(y, w["fc1_bias"])
    return (x + linear(y, "fc2") * w["gain2"]).astype(x.dtype)


class Dinov2(nnx.Module):
    """An encoder with one token for each 16 x 16 cell of an RGB image in [0, 1].

    It returns the normalised tokens of the layers `taps`, from 1. The image is in effect resized
    bilinearly by 14/16. No such sample leaves its cell, so the resize is folded into the patch
    embedding. Blocks are stacked along a leading axis and scanned, so only one is compiled.
    """

    def __init__(self, width: int, layers: int, taps: tuple[int, ...], *, rngs: nnx.Rngs) -> None:
        self.layers, self.taps = layers, taps
        self.channels, self.strides = (width,) * len(taps), (CELL,) * len(taps)
        self.patch_kernel = uniform(rngs, (PATCH, PATCH, 3, width), 3 * PATCH**2)
        self.patch_bias = nnx.Param(filled(width, 0))
        self.class_token = uniform(rngs, (width,), width)
        self.positions = uniform(rngs, (1 + GRID**2, width), width)
        self.norm_scale, self.norm_bias = nnx.Param(filled(width, 1)), nnx.Param(filled(width, 0))
        blocks = {}
        for name, (i, o) in {"qkv": (1, 3), "out": (1, 1), "fc1": (1, 4), "fc2": (4, 1)}.items():
            blocks[f"{name}_kernel"] = uniform(rngs, (self.layers, i * width, o * width), i * width)
            blocks[f"{name}_bias"] = nnx.Param(filled((self.layers, o * width), 0))
        for n in (1, 2):
            for name, value in ((f"norm{n}_scale", 1), (f"norm{n}_bias", 0), (f"gain{n}", 1)):
                blocks[name] = nnx.Param(filled((self.layers, width), value))
        self.blocks = nnx.Dict(blocks)

    def __call__(
        self, image: Float[Array, "b h w 3"], train: bool = False
    ) -> list[Float[Array, "b h//16 w//16 c"]]:
        b, rows, columns = image.shape[0], image.shape[1] // CELL, image.shape[2] // CELL
        x = standardise_image(image)
        x = x.reshape(b, rows, CELL, columns, CELL * 3).swapaxes(2, 3).reshape(b, -1, 3 * CELL**2)
        shrink = _interpolation(CELL, PATCH, cubic=False)
        kernel = jnp.einsum(
            "pi,qj,pqco->ijco", shrink, shrink, self.patch_kernel[...], precision="highest"
        )
        positions = jnp.einsum(
            "ip,jq,pqc->ijc",
            _interpolation(GRID, rows, cubic=True),
            _interpolation(GRID, columns, cubic=True),
            self.positions[1:].reshape(GRID, GRID, -1),
            precision="highest",
        )
        x = dense(x, kernel.reshape(3 * CELL**2, -1)) + self.patch_bias[...]
        first = jnp.broadcast_to(self.class_token[...] + self.positions[0], x[:, :1].shape)
        x = jnp.concatenate([first, x + positions.reshape(rows * columns, -1)], axis=1)

        def layer(x: Array, weights: dict[str, Array]) -> tuple[Array, Array]:
            x = _block(x, weights)
            return x, x

        weights = {name: variable[...] for name, variable in self.blocks.items()}
        last, every = jax.lax.scan(layer, x.astype(image.dtype), weights)
        norm = (self.norm_scale[...], self.norm_bias[...])
        chosen = [last if tap == self.layers else every[tap - 1] for tap in self.taps]
        return [layer_norm(x, *norm)[:, 1:].reshape(b, rows, columns, -1) for x in chosen]

    def convert(self, tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Renames, transposes and stacks a `transformers` state dictionary."""
        left = {key: tensor for key, tensor in tensors.items() if "mask_token" not in key}

        def take(key: str) -> np.ndarray:
            if key not in left:
                raise InputError(f"The weights lack the tensor '{key}'. Are they DINOv2's?")
            return left.pop(key)

        def stack(key: str) -> np.ndarray:
            return np.stack([take(f"encoder.layer.{n}.{key}").T for n in range(self.layers)])

        patch = "embeddings.patch_embeddings.projection"
        arrays = {
            "patch_kernel": take(f"{patch}.weight").transpose(2, 3, 1, 0),
            "patch_bias": take(f"{patch}.bias"),
            "class_token": take("embeddings.cls_token")[0, 0],
            "positions": take("embeddings.position_embeddings")[0],
            "norm_scale": take("layernorm.weight"),
            "norm_bias": take("layernorm.bias"),
        }
        linears = {
            "qkv": [f"attention.attention.{part}" for part in ("query", "key", "value")],
            "out": ["attention.output.dense"],
            "fc1": ["mlp.fc1"],
            "fc2": ["mlp.fc2"],
        }
        for name, parts in linears.items():
            for ours, theirs in (("kernel", "weight"), ("bias", "bias")):
                joined = np.concatenate([stack(f"{part}.{theirs}") for part in parts], axis=-1)
                arrays[f"blocks.{name}_{ours}"] = joined
        for n in (1, 2):
            arrays[f"blocks.norm{n}_scale"] = stack(f"norm{n}.weight")
            arrays[f"blocks.norm{n}_bias"] = stack(f"norm{n}.bias")
            arrays[f"blocks.gain{n}"] = stack(f"layer_scale{n}.lambda1")
        return arrays | left  # what is left over gets reported by name
