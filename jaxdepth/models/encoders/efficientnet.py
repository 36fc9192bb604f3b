"""EfficientNet-B0 (Tan and Le, ICML 2019), with the layout and padding of timm's own weights.

Its Lite variant has ReLU6 and no gates, which suits int8.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.blocks import run_block
from jaxdepth.kernels.depthwise import depthwise
from jaxdepth.models.layers import NORM_NAMES, BatchNorm, Conv, Linear, standardise_image, uniform

# For each stage: blocks, outputs, kernel size, stride, expansion.
_STAGES = (
    *((1, 16, 3, 1, 1), (2, 24, 3, 2, 6), (2, 40, 5, 2, 6), (3, 80, 3, 2, 6)),
    *((3, 112, 5, 1, 6), (4, 192, 5, 2, 6), (1, 320, 3, 1, 6)),
)
_PARTS = {
    **{"conv_stem": "stem", "conv_head": "head", "conv_pw": "expand", "conv_pwl": "project"},
    **{"bn1": "expand_norm", "bn2": "spatial_norm", "bn3": "project_norm"},
    **{"se.conv_reduce": "squeeze", "se.conv_expand": "excite"},
}
# timm numbers the layers of the first block, which has no expansion, in another way.
_FIRST_PARTS = _PARTS | {"conv_pw": "project", "bn1": "spatial_norm", "bn2": "project_norm"}


def _activated(
    norm: BatchNorm, x: Float[Array, "b h w c"], train: bool, lite: bool
) -> Float[Array, "b h w c"]:
    return jax.nn.relu6(norm(x, train)) if lite else jax.nn.silu(norm(x, train))


class InvertedResidual(nnx.Module):
    """Expands the channels, filters each alone, gates them by their means, and projects back."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        stride: int,
        expansion: int,
        lite: bool,
        rngs: nnx.Rngs,
    ) -> None:
        width, self.stride = inputs * expansion, stride
        self.expands, self.lite = expansion > 1, lite
        if self.expands:
            self.expand = Conv(inputs, width, 1, bias=False, rngs=rngs)
            self.expand_norm = BatchNorm(width)
        self.spatial_kernel = uniform(rngs, (size, size, width), size * size)
        self.spatial_norm = BatchNorm(width)
        if not lite:
            self.squeeze = Linear(width, inputs // 4, rngs=rngs)
            self.excite = Linear(inputs // 4, width, rngs=rngs)
        self.project = Conv(width, outputs, 1, bias=False, rngs=rngs)
        self.project_norm = BatchNorm(outputs)

    def __call__(
        self, x: Float[Array, "b h w i"], train: bool
    ) -> tuple[Float[Array, "b oh ow o"], Float[Array, "b h w e"]]:
        """Returns the output and the expansion."""
        wide = x
        if self.expands:
            wide = _activated(self.expand_norm, self.expand(x), train, self.lite)
        y = depthwise(wide, self.spatial_kernel[...], self.stride)
        y = _activated(self.spatial_norm, y, train, self.lite)
        if not self.lite:
            gate = self.excite(jax.nn.silu(self.squeeze(jnp.mean(y, axis=(1, 2)))))
            y = y * jax.nn.sigmoid(gate)[:, None, None]
        y = self.project(y)
        return self.project_norm(y, train, x if x.shape == y.shape else None), wide


class EfficientNet(nnx.Module):
    """Its features are the expansion inside each block that halves the size, and the head."""

    channels: tuple[int, ...] = (96, 144, 240, 672, 1280)
    strides: tuple[int, ...] = (2, 4, 8, 16, 32)
    has_blocks = True

    def __init__(self, *, lite: bool = False, rngs: nnx.Rngs) -> None:
        self.lite = lite
        self.stem = Conv(3, 32, 3, stride=2, bias=False, rngs=rngs)
        self.stem_norm = BatchNorm(32)
        stages, inputs = [], 32
        for count, outputs, size, stride, expansion in _STAGES:
            plan = [(inputs, stride), *[(outputs, 1)] * (count - 1)]
            blocks = [InvertedResidual(i, outputs, size, s, expansion, lite, rngs) for i, s in plan]
            stages.append(nnx.List(blocks))
            inputs = outputs
        self.blocks = nnx.List(stages)
        self.head = Conv(inputs, 1280, 1, bias=False, rngs=rngs)
        self.head_norm = BatchNorm(1280)

    def __call__(
        self, image: Float[Array, "b h w 3"], train: bool = False
    ) -> list[Float[Array, "b _ _ _"]]:
        x, features = (
            _activated(self.stem_norm, self.stem(standardise_image(image)), train, self.lite),
            [],
        )
        for stage in self.blocks:
            for block in stage:
                x, expansion = run_block(block, x, train)
                if block.stride == 2:
                    features.append(expansion)
        return [*features, _activated(self.head_norm, self.head(x), train, self.lite)]

    def convert(self, tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Renames and transposes a timm state dictionary."""
        arrays = {}
        for key, tensor in tensors.items():
            path, _, leaf = key.rpartition(".")
            if path == "classifier" or leaf == "num_batches_tracked":
                continue
            block = path[: len("blocks.0.0.")] if path.startswith("blocks.") else ""
            names = _FIRST_PARTS if block == "blocks.0.0." else _PARTS
            names = names if block else names | {"bn1": "stem_norm", "bn2": "head_norm"}
            part = path.removeprefix(block)
            name = block + names.get(part, part)
            if tensor.ndim != 4:
                arrays[f"{name}.{NORM_NAMES.get(leaf, leaf)}"] = tensor
            elif part == "conv_dw":
                arrays[f"{block}spatial_kernel"] = tensor[:, 0].transpose(1, 2, 0)
            else:
                kernel = tensor.transpose(2, 3, 1, 0)
                arrays[f"{name}.kernel"] = kernel[0, 0] if part.startswith("se.") else kernel
        return arrays
