"""DINOv2 (Oquab et al., 2023), with the layout of `transformers`."""

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.blocks import scan_layers
from jaxdepth.kernels.convolution import dense
from jaxdepth.kernels.transformer import attention, biased_gelu, layer_norm
from jaxdepth.models.arrays import StackedParam
from jaxdepth.models.encoders.dinov2_files import PATCH, Architecture
from jaxdepth.models.encoders.lora import adapters
from jaxdepth.models.layers import filled, standardise_image, uniform
from jaxdepth.runtime.errors import InputError

CELL = 16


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


def _antialiased(size: int, new_size: int) -> Float[np.ndarray, "new_size size"]:
    """The matrix of PyTorch's bicubic resize with antialiasing, which has another cubic."""
    position = (np.arange(new_size) + 0.5) * size / new_size - 0.5
    d = np.abs(np.arange(size) - position[:, None]) / max(size / new_size, 1)
    spline = np.where(d <= 1, (1.5 * d - 2.5) * d * d + 1, -0.5 * (((d - 5) * d + 8) * d - 4))
    spline = np.where(d < 2, spline, 0)
    return (spline / spline.sum(axis=1, keepdims=True)).astype(np.float32)


def _block(x: Float[Array, "b n c"], w: dict[str, Array], head: int) -> Float[Array, "b n c"]:
    def product(y: Array, name: str) -> Array:
        if f"{name}_down" not in w:
            return dense(y, w[f"{name}_kernel"])
        return dense(y, w[f"{name}_kernel"]) + dense(dense(y, w[f"{name}_down"]), w[f"{name}_up"])

    def linear(y: Array, name: str) -> Array:
        return (product(y, name) + w[f"{name}_bias"]).astype(y.dtype)

    y = attention(linear(layer_norm(x, w["norm1_scale"], w["norm1_bias"]), "qkv"), head)
    x = (x + linear(y, "out") * w["gain1"]).astype(x.dtype)
    y = biased_gelu(product(layer_norm(x, w["norm2_scale"], w["norm2_bias"]), "fc1"), w["fc1_bias"])
    return (x + linear(y, "fc2") * w["gain2"]).astype(x.dtype)


class Dinov2(nnx.Module):
    """An encoder of RGB in [0, 1], which returns the normalised tokens of the tapped layers.

    A token is a 14 x 14 patch, or a 16 x 16 cell, which suits decoders that double their maps. The
    image's sides decide, and where they allow both, `patches` does. For cells, the image is in
    effect resized bilinearly by 14/16. No such sample leaves its cell, so the resize is folded into
    the patch embedding. Blocks are stacked along a leading axis and scanned, so one is compiled.
    """

    has_blocks = True

    def __init__(
        self, architecture: Architecture, *, patches: bool = False, lora: int = 0, rngs: nnx.Rngs
    ) -> None:
        width, _, layers, registers, grid, ratio, taps = architecture
        self.architecture, self.patches = nnx.static(architecture), patches
        self.channels, self.strides = (width,) * len(taps), (CELL,) * len(taps)
        self.patch_kernel = uniform(rngs, (PATCH, PATCH, 3, width), 3 * PATCH**2)
        self.patch_bias = nnx.Param(filled(width, 0))
        self.class_token = uniform(rngs, (width,), width)
        self.positions = uniform(rngs, (1 + grid**2, width), width)
        self.norm_scale, self.norm_bias = nnx.Param(filled(width, 1)), nnx.Param(filled(width, 0))
        blocks, linears = {}, {"qkv": (1, 3), "out": (1, 1), "fc1": (1, ratio), "fc2": (ratio, 1)}
        for name, (i, o) in linears.items():
            blocks[f"{name}_kernel"] = uniform(rngs, (layers, i * width, o * width), i * width)
            blocks[f"{name}_bias"] = nnx.Param(filled((layers, o * width), 0))
        for n in (1, 2):
            for name, value in ((f"norm{n}_scale", 1), (f"norm{n}_bias", 0), (f"gain{n}", 1)):
                blocks[name] = nnx.Param(filled((layers, width), value))
        self.blocks = nnx.Dict({k: StackedParam(v.get_value()) for k, v in blocks.items()})
        self.registers = uniform(rngs, (registers, width), width) if registers else None
        self.lora = adapters(self.blocks, lora, rngs) if lora else nnx.Dict()

    def __call__(
        self, image: Float[Array, "b h w 3"], train: bool = False, *, adapted: bool = True
    ) -> list[Float[Array, "b _ _ c"]]:
        (b, height, width, _), sizes = image.shape, self.architecture
        fitting = [cell for cell in (PATCH, CELL) if height % cell == width % cell == 0]
        if not fitting:
            raise InputError(f"DINOv2 takes multiples of 14 or of 16, not {height} x {width}.")
        cell = fitting[0] if self.patches else fitting[-1]
        x = self._tokens(image, cell)

        def layer(x: Array, weights: dict[str, Array]) -> tuple[Array, Array]:
            x = _block(x, weights, sizes.width // sizes.heads)
            return x, x

        weights = {name: each[...] for name, each in self.blocks.items()}
        if adapted:
            weights |= {name: each[...] for name, each in self.lora.items()}
        last, every = scan_layers(layer, x.astype(image.dtype), weights)
        norm, shape = (self.norm_scale[...], self.norm_bias[...]), (height // cell, width // cell)
        chosen = [last if tap == sizes.layers else every[tap - 1] for tap in sizes.taps]
        return [
            layer_norm(x, *norm)[:, 1 + sizes.registers :].reshape(b, *shape, -1) for x in chosen
        ]

    def _tokens(self, image: Float[Array, "b h w 3"], cell: int) -> Float[Array, "b n c"]:
        """The class token, any registers, and then the image's."""
        b, rows, columns = image.shape[0], image.shape[1] // cell, image.shape[2] // cell
        x, kernel, grid = standardise_image(image), self.patch_kernel[...], self.architecture.grid
        x = x.reshape(b, rows, cell, columns, cell * 3).swapaxes(2, 3).reshape(b, -1, 3 * cell**2)
        if cell != PATCH:
            shrink = _interpolation(cell, PATCH, cubic=False)
            kernel = jnp.einsum("pi,qj,pqco->ijco", shrink, shrink, kernel, precision="highest")
        x = dense(x, kernel.reshape(3 * cell**2, -1)) + self.patch_bias[...]

        first = (self.class_token[...] + self.positions[0])[None]
        if self.registers is None:
            down, across = (_interpolation(grid, size, cubic=True) for size in (rows, columns))
        else:
            down, across = (_antialiased(grid, size) for size in (rows, columns))
            first = jnp.concatenate([first, self.registers[...]])
        learned = self.positions[1:].reshape(grid, grid, -1)
        positions = jnp.einsum("ip,jq,pqc->ijc", down, across, learned, precision="highest")
        first = jnp.broadcast_to(first, (b, *first.shape))
        return jnp.concatenate([first, x + positions.reshape(rows * columns, -1)], axis=1)
