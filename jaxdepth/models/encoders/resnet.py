"""ResNet-18 and ResNet-50 (He et al., CVPR 2016), with the layout of timm and torchvision."""

import re

import jax
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.blocks import run_block
from jaxdepth.kernels.normalisation import EPSILON
from jaxdepth.kernels.resampling import max_pool
from jaxdepth.models.arrays import Tensors, assign
from jaxdepth.models.layers import (
    NORM_NAMES,
    ConvNorm,
    standardise_channels_alike,
    standardise_image,
)

_BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


class Block(nnx.Module):
    """A residual block: two 3 x 3 convolutions, or a bottleneck of three."""

    def __init__(
        self, inputs: int, width: int, stride: int, bottleneck: bool, rngs: nnx.Rngs
    ) -> None:
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            units = [
                ConvNorm(inputs, width, 1, 1, rngs),
                ConvNorm(width, width, 3, stride, rngs),
                ConvNorm(width, self.outputs, 1, 1, rngs),
            ]
        else:
            units = [ConvNorm(inputs, width, 3, stride, rngs), ConvNorm(width, width, 3, 1, rngs)]
        self.units = nnx.List(units)
        changes_shape = stride > 1 or inputs != self.outputs
        self.shortcut = ConvNorm(inputs, self.outputs, 1, stride, rngs) if changes_shape else None

    def __call__(self, x: Float[Array, "b h w i"], train: bool) -> Float[Array, "b oh ow o"]:
        shortcut = x if self.shortcut is None else self.shortcut(x, train, relu=False)
        *first_units, last_unit = self.units
        for unit in first_units:
            x = unit(x, train)
        return last_unit(x, train, shortcut)


class ResNet(nnx.Module):
    """A ResNet whose feature maps are the stem's and each stage's.

    Args:
        layers: 18 or 50.
        frames: the number of RGB images in its input, stacked along the channels.
        by_channel: whether to standardise each channel by its own ImageNet statistics. Otherwise
            all take the rounded ones that Monodepth2's checkpoints expect.
        rngs: the source of the initial weights.
    """

    strides: tuple[int, ...] = (2, 4, 8, 16, 32)

    def __init__(
        self, layers: int, *, frames: int = 1, by_channel: bool = False, rngs: nnx.Rngs
    ) -> None:
        self.frames = frames
        self.by_channel = by_channel
        self.stem = ConvNorm(3 * frames, 64, 7, 2, rngs)
        stages = []
        channels = [64]
        for stage, count in enumerate(_BLOCKS_PER_STAGE[layers]):
            blocks = []
            inputs = channels[-1]
            for index in range(count):
                stride = 2 if stage > 0 and index == 0 else 1
                blocks.append(Block(inputs, 64 * 2**stage, stride, layers == 50, rngs))
                inputs = blocks[-1].outputs
            stages.append(nnx.List(blocks))
            channels.append(inputs)
        self.stages = nnx.List(stages)
        self.channels = tuple(channels)

    def __call__(
        self, image: Float[Array, "b h w c"], train: bool = False
    ) -> list[Float[Array, "b _ _ _"]]:
        x = standardise_image(image) if self.by_channel else standardise_channels_alike(image)
        features = [self.stem(x, train)]
        x = max_pool(features[0])
        for stage in self.stages:
            for block in stage:
                x = run_block(block, x, train)
            features.append(x)
        return features


def load(encoder: ResNet, tensors: Tensors, source: str) -> None:
    """Put a state dictionary of timm, torchvision or `transformers` into the encoder."""
    arrays = {}
    for key, tensor in tensors.items():
        path, _, leaf = key.removeprefix("resnet.").rpartition(".")
        if path in ("fc", "classifier.1") or leaf == "num_batches_tracked":
            continue
        unit = _unit_name(path)
        if tensor.ndim != 4:
            arrays[f"{unit}.norm.{NORM_NAMES.get(leaf, leaf)}"] = tensor
            continue
        if unit == "stem":  # a still scene then gives the features of one frame
            tensor = np.tile(tensor, (1, encoder.frames, 1, 1)) / encoder.frames
        arrays[f"{unit}.conv.kernel"] = tensor.transpose(2, 3, 1, 0)
    assign(encoder, arrays, source)
    rescale_kernels(encoder)


def rescale_kernels(encoder: ResNet) -> None:
    """Scale each kernel to He's initial size, and its normalisation so that the features stay.

    A learning rate then means the same for any pretrained weights. Batch normalisation hides a
    kernel's size from the output, but Adam's steps have a fixed size. timm's kernels are up to ten
    times He's, and would learn that much more slowly.
    """
    for _, module in nnx.iter_modules(encoder):
        if isinstance(module, ConvNorm):
            _rescale_kernel(module)


def _rescale_kernel(unit: ConvNorm) -> None:
    kernel = np.asarray(unit.conv.kernel.get_value())
    mean = np.asarray(unit.norm.mean.get_value())
    variance = np.asarray(unit.norm.variance.get_value())
    scale = np.asarray(unit.norm.scale.get_value())
    factor = float(np.sqrt(2 * kernel.shape[-1] / np.sum(kernel**2)))
    # The normalisation's epsilon does not grow with the variance, so its scale makes up for that.
    gain = np.sqrt((variance + EPSILON / factor**2) / (variance + EPSILON))
    unit.conv.kernel.set_value(jax.device_put(factor * kernel))
    unit.norm.mean.set_value(jax.device_put(factor * mean))
    unit.norm.variance.set_value(jax.device_put(factor**2 * variance))
    unit.norm.scale.set_value(jax.device_put(gain * scale))


def _unit_name(path: str) -> str:
    """Return the name of our `ConvNorm` that holds a published convolution or normalisation."""
    # The names of `transformers`.
    path = re.sub(r"\.(convolution|normalization)$", "", path)
    path = re.sub(r"^encoder\.(stages\.\d)\.layers", r"\1", path)
    path = path.replace("embedder.embedder", "stem").replace(".layer.", ".units.")
    # Those of timm and torchvision, which count from 1.
    path = re.sub(r"^layer(\d)", lambda match: f"stages.{int(match[1]) - 1}", path)
    path = re.sub(r"\.(conv|bn)(\d)$", lambda match: f".units.{int(match[2]) - 1}", path)
    path = re.sub(r"^(conv|bn)1$", "stem", path)
    return re.sub(r"downsample\.\d$", "shortcut", path)
