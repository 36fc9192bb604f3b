"""ResNet-18 and ResNet-50 (He et al., CVPR 2016), with the layout of timm and torchvision."""

import re

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.blocks import run_block
from jaxdepth.kernels.normalisation import EPSILON
from jaxdepth.kernels.resampling import max_pool
from jaxdepth.models.layers import NORM_NAMES, BatchNorm, Conv, standardise_image


class ConvNorm(nnx.Module):
    """A convolution and its batch normalisation."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int, rngs: nnx.Rngs) -> None:
        self.conv = Conv(inputs, outputs, size, stride=stride, bias=False, rngs=rngs)
        self.norm = BatchNorm(outputs)

    def __call__(
        self,
        x: Float[Array, "b h w i"],
        train: bool,
        shortcut: Float[Array, "b oh ow o"] | None = None,
        relu: bool = True,
    ) -> Float[Array, "b oh ow o"]:
        return self.norm(self.conv(x), train, shortcut, relu)

    def standardise(self) -> None:
        """Scales the kernel to He's initial size, and the normalisation so that outputs stay."""
        stored = (self.conv.kernel, self.norm.mean, self.norm.variance, self.norm.scale)
        kernel, mean, variance, scale = (np.asarray(v.get_value()) for v in stored)
        factor = float(np.sqrt(2 * kernel.shape[-1] / np.sum(kernel**2)))
        gain = np.sqrt((variance + EPSILON / factor**2) / (variance + EPSILON))
        values = (factor * kernel, factor * mean, factor**2 * variance, gain * scale)
        for variable, value in zip(stored, values, strict=True):
            variable.set_value(jax.device_put(value))


class Block(nnx.Module):
    """A residual block: two 3 x 3 convolutions, or a bottleneck of three."""

    def __init__(
        self, inputs: int, width: int, stride: int, bottleneck: bool, rngs: nnx.Rngs
    ) -> None:
        plan = [(inputs, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            plan = [(inputs, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
        self.outputs = plan[-1][1]
        self.units = nnx.List([ConvNorm(*unit, rngs) for unit in plan])
        reshapes = stride > 1 or inputs != self.outputs
        self.shortcut = ConvNorm(inputs, self.outputs, 1, stride, rngs) if reshapes else None

    def __call__(self, x: Float[Array, "b h w i"], train: bool) -> Float[Array, "b oh ow o"]:
        shortcut = x if self.shortcut is None else self.shortcut(x, train, relu=False)
        *first, last = self.units
        for unit in first:
            x = unit(x, train)
        return last(x, train, shortcut)


class ResNet(nnx.Module):
    """An encoder of `frames` RGB images in [0, 1], stacked along the channels."""

    strides: tuple[int, ...] = (2, 4, 8, 16, 32)
    has_blocks = True

    def __init__(
        self, layers: int, *, frames: int = 1, by_channel: bool = False, rngs: nnx.Rngs
    ) -> None:
        self.frames, self.by_channel = frames, by_channel
        self.stem = ConvNorm(3 * frames, 64, 7, 2, rngs)
        stages, channels = [], [64]
        for stage, count in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[layers]):
            blocks, inputs = [], channels[-1]
            for index in range(count):
                stride = 2 if stage > 0 and index == 0 else 1
                blocks.append(Block(inputs, 64 << stage, stride, layers == 50, rngs))
                inputs = blocks[-1].outputs
            stages.append(nnx.List(blocks))
            channels.append(inputs)
        self.stages = nnx.List(stages)
        self.channels = tuple(channels)

    def __call__(
        self, image: Float[Array, "b h w c"], train: bool = False
    ) -> list[Float[Array, "b _ _ _"]]:
        # Monodepth2's rounding of the ImageNet statistics, which its checkpoints expect.
        x = ((image.astype(jnp.float32) - 0.45) / 0.225).astype(image.dtype)
        features = [self.stem(standardise_image(image) if self.by_channel else x, train)]
        x = max_pool(features[0])
        for stage in self.stages:
            for block in stage:
                x = run_block(block, x, train)
            features.append(x)
        return features

    def standardise(self) -> None:
        """Makes a learning rate mean the same for any pretrained weights. Features do not change.

        Batch normalisation hides a kernel's size from the output, but Adam's steps have a fixed
        size. timm's kernels are up to ten times He's, and would learn that much more slowly.
        """
        for _, module in nnx.iter_modules(self):
            if isinstance(module, ConvNorm):
                module.standardise()

    def convert(self, tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Renames and transposes a timm, torchvision or transformers state dictionary."""
        arrays = {}
        for key, tensor in tensors.items():
            path, _, leaf = key.removeprefix("resnet.").rpartition(".")
            if path in ("fc", "classifier.1") or leaf == "num_batches_tracked":
                continue
            path = re.sub(r"\.(convolution|normalization)$", "", path)
            path = re.sub(r"^encoder\.(stages\.\d)\.layers", r"\1", path)
            path = path.replace("embedder.embedder", "stem").replace(".layer.", ".units.")
            path = re.sub(r"^layer(\d)", lambda m: f"stages.{int(m[1]) - 1}", path)
            path = re.sub(r"\.(conv|bn)(\d)$", lambda m: f".units.{int(m[2]) - 1}", path)
            path = re.sub(r"downsample\.\d$", "shortcut", re.sub(r"^(conv|bn)1$", "stem", path))
            if tensor.ndim != 4:
                arrays[f"{path}.norm.{NORM_NAMES.get(leaf, leaf)}"] = tensor
                continue
            if path == "stem":
                tensor = np.tile(tensor, (1, self.frames, 1, 1)) / self.frames
            arrays[f"{path}.conv.kernel"] = tensor.transpose(2, 3, 1, 0)
        return arrays
