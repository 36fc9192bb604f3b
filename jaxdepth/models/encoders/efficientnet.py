"""EfficientNet-B0 (Tan and Le, ICML 2019), with the layout and padding of timm's own weights.

Its Lite variant has ReLU6 and no gates, which suits int8.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.blocks import run_block
from jaxdepth.kernels.depthwise import depthwise
from jaxdepth.models.arrays import Tensors, assign
from jaxdepth.models.layers import NORM_NAMES, BatchNorm, Conv, Linear, standardise_image, uniform


class _Stage(NamedTuple):
    blocks: int
    outputs: int
    kernel_size: int
    stride: int  # of its first block
    expansion: int


_STAGES = (
    _Stage(1, 16, 3, 1, 1),
    _Stage(2, 24, 3, 2, 6),
    _Stage(2, 40, 5, 2, 6),
    _Stage(3, 80, 3, 2, 6),
    _Stage(3, 112, 5, 1, 6),
    _Stage(4, 192, 5, 2, 6),
    _Stage(1, 320, 3, 1, 6),
)

# Our names for the layers, by timm's.
_OUTER_NAMES = {"conv_stem": "stem", "bn1": "stem_norm", "conv_head": "head", "bn2": "head_norm"}
_BLOCK_NAMES = {
    "conv_pw": "expand",
    "bn1": "expand_norm",
    "bn2": "spatial_norm",
    "se.conv_reduce": "squeeze",
    "se.conv_expand": "excite",
    "conv_pwl": "project",
    "bn3": "project_norm",
}
# The first block has no expansion, so timm numbers its layers differently.
_FIRST_BLOCK = "blocks.0.0."
_FIRST_BLOCK_NAMES = _BLOCK_NAMES | {
    "bn1": "spatial_norm",
    "conv_pw": "project",
    "bn2": "project_norm",
}


def _activate(x: Float[Array, "b h w c"], lite: bool) -> Float[Array, "b h w c"]:
    return jax.nn.relu6(x) if lite else jax.nn.silu(x)


class InvertedResidual(nnx.Module):
    """Expands the channels, filters each alone, gates them by their means, and projects back."""

    def __init__(self, inputs: int, stage: _Stage, stride: int, lite: bool, rngs: nnx.Rngs) -> None:
        self.stride = stride
        self.expands = stage.expansion > 1
        self.lite = lite
        width = inputs * stage.expansion
        size = stage.kernel_size
        if self.expands:
            self.expand = Conv(inputs, width, 1, bias=False, rngs=rngs)
            self.expand_norm = BatchNorm(width)
        self.spatial_kernel = uniform(rngs, (size, size, width), size * size)
        self.spatial_norm = BatchNorm(width)
        if not lite:
            self.squeeze = Linear(width, inputs // 4, rngs=rngs)
            self.excite = Linear(inputs // 4, width, rngs=rngs)
        self.project = Conv(width, stage.outputs, 1, bias=False, rngs=rngs)
        self.project_norm = BatchNorm(stage.outputs)

    def __call__(
        self, x: Float[Array, "b h w i"], train: bool
    ) -> tuple[Float[Array, "b oh ow o"], Float[Array, "b h w e"]]:
        """Return the block's output, and its expanded input."""
        expanded = x
        if self.expands:
            expanded = _activate(self.expand_norm(self.expand(x), train), self.lite)
        y = depthwise(expanded, self.spatial_kernel[...], self.stride)
        y = _activate(self.spatial_norm(y, train), self.lite)
        if not self.lite:
            gate = self.excite(jax.nn.silu(self.squeeze(jnp.mean(y, axis=(1, 2)))))
            y = y * jax.nn.sigmoid(gate)[:, None, None]
        y = self.project(y)
        shortcut = x if x.shape == y.shape else None
        return self.project_norm(y, train, shortcut), expanded


class EfficientNet(nnx.Module):
    """Its feature maps are the expansion inside each block that halves the size, and the head."""

    channels: tuple[int, ...] = (96, 144, 240, 672, 1280)
    strides: tuple[int, ...] = (2, 4, 8, 16, 32)

    def __init__(self, *, lite: bool = False, rngs: nnx.Rngs) -> None:
        self.lite = lite
        self.stem = Conv(3, 32, 3, stride=2, bias=False, rngs=rngs)
        self.stem_norm = BatchNorm(32)
        stages = []
        inputs = 32
        for stage in _STAGES:
            blocks = [InvertedResidual(inputs, stage, stage.stride, lite, rngs)]
            for _ in range(stage.blocks - 1):
                blocks.append(InvertedResidual(stage.outputs, stage, 1, lite, rngs))
            stages.append(nnx.List(blocks))
            inputs = stage.outputs
        self.blocks = nnx.List(stages)
        self.head = Conv(inputs, 1280, 1, bias=False, rngs=rngs)
        self.head_norm = BatchNorm(1280)

    def __call__(
        self, image: Float[Array, "b h w 3"], train: bool = False
    ) -> list[Float[Array, "b _ _ _"]]:
        x = _activate(self.stem_norm(self.stem(standardise_image(image)), train), self.lite)
        features = []
        for stage in self.blocks:
            for block in stage:
                x, expanded = run_block(block, x, train)
                if block.stride == 2:
                    features.append(expanded)
        return [*features, _activate(self.head_norm(self.head(x), train), self.lite)]


def load(encoder: EfficientNet, tensors: Tensors, source: str) -> None:
    """Put a state dictionary of timm into the encoder."""
    arrays = {}
    for key, tensor in tensors.items():
        path, _, leaf = key.rpartition(".")
        if path == "classifier" or leaf == "num_batches_tracked":
            continue
        if path.startswith("blocks."):
            block = path[: len(_FIRST_BLOCK)]
            names = _FIRST_BLOCK_NAMES if block == _FIRST_BLOCK else _BLOCK_NAMES
        else:
            block = ""
            names = _OUTER_NAMES
        layer = path.removeprefix(block)
        name = block + names.get(layer, layer)
        if tensor.ndim != 4:
            arrays[f"{name}.{NORM_NAMES.get(leaf, leaf)}"] = tensor
        elif layer == "conv_dw":
            arrays[f"{block}spatial_kernel"] = tensor[:, 0].transpose(1, 2, 0)
        elif layer.startswith("se."):  # a 1 x 1 convolution there, and a linear layer here
            arrays[f"{name}.kernel"] = tensor[:, :, 0, 0].T
        else:
            arrays[f"{name}.kernel"] = tensor.transpose(2, 3, 1, 0)
    assign(encoder, arrays, source)
