"""PackNet-SfM's encoder, decoder and pose network (Guizilini et al., CVPR 2020).

Their parts have the published names.
"""

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.geometry.motion import euler_transform
from jaxdepth.kernels.blocks import run_block
from jaxdepth.kernels.resampling import double
from jaxdepth.models.decoders.prediction import SKY, Features, Prediction
from jaxdepth.models.decoders.pyramid import at_strides
from jaxdepth.models.encoders.interface import FeatureShapes, level_at
from jaxdepth.models.layers import Conv, filled

_GROUPS = 16
_STRIDES = (1, 2, 4, 8, 16, 32)


def _xavier_conv(inputs: int, outputs: int, size: int, rngs: nnx.Rngs, stride: int = 1) -> Conv:
    """Return a convolution with Xavier's initial kernel, and a bias of 0."""
    conv = Conv(inputs, outputs, size, stride=stride, rngs=rngs)
    conv.kernel.set_value(conv.kernel.get_value() * (6 * inputs / (inputs + outputs)) ** 0.5)
    conv.bias = nnx.Param(filled(outputs, 0))
    return conv


class GroupNorm(nnx.Module):
    """Group normalisation with 16 groups, in float32."""

    def __init__(self, channels: int) -> None:
        self.scale = nnx.Param(filled(channels, 1))
        self.bias = nnx.Param(filled(channels, 0))

    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        groups = x.astype(jnp.float32).reshape(x.shape[0], -1, _GROUPS, x.shape[3] // _GROUPS)
        groups -= jnp.mean(groups, (1, 3), keepdims=True)
        groups *= jax.lax.rsqrt(jnp.mean(groups * groups, (1, 3), keepdims=True) + 1e-5)
        return (groups.reshape(x.shape) * self.scale[...] + self.bias[...]).astype(x.dtype)


class Unit(nnx.Module):
    """A convolution, group normalisation and an ELU."""

    def __init__(self, inputs: int, outputs: int, size: int, rngs: nnx.Rngs) -> None:
        self.conv_base = _xavier_conv(inputs, outputs, size, rngs)
        self.normalize = GroupNorm(outputs)

    def __call__(self, x: Float[Array, "b h w i"]) -> Float[Array, "b h w o"]:
        return jax.nn.elu(self.normalize(self.conv_base(x)))


class Residual(nnx.Module):
    """Two units, added to a projection of their input."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.conv1 = Unit(inputs, outputs, 3, rngs)
        self.conv2 = Unit(outputs, outputs, 3, rngs)
        self.conv3 = _xavier_conv(inputs, outputs, 1, rngs)
        self.normalize = GroupNorm(outputs)

    def __call__(self, x: Float[Array, "b h w i"], train: bool) -> Float[Array, "b h w o"]:
        return jax.nn.elu(self.normalize(self.conv2(self.conv1(x)) + self.conv3(x)))


def _convolve_3d(conv: Conv, x: Float[Array, "b h w c"]) -> Float[Array, "b h w 8*c"]:
    """Convolve over rows, columns and channels, from one feature to eight.

    It is computed as a 2D convolution of each channel with its two neighbours.
    """
    batch, height, width, channels = x.shape
    padded = jnp.pad(x.transpose(0, 3, 1, 2), ((0, 0), (1, 1), (0, 0), (0, 0)))
    triples = jnp.stack([padded[:, start : start + channels] for start in range(3)], axis=-1)
    y = conv(triples.reshape(batch * channels, height, width, 3))
    y = y.reshape(batch, channels, height, width, 8).transpose(0, 2, 3, 4, 1)
    return y.reshape(batch, height, width, 8 * channels)


class Pack(nnx.Module):
    """Halves the size by folding each 2 x 2 cell into the channels, and compressing those."""

    def __init__(self, channels: int, size: int, rngs: nnx.Rngs) -> None:
        self.conv = Unit(32 * channels, channels, size, rngs)
        self.conv3d = _xavier_conv(3, 8, 3, rngs)

    def __call__(self, x: Float[Array, "b h w c"], train: bool) -> Float[Array, "b h//2 w//2 c"]:
        batch, height, width, channels = x.shape
        cells = x.reshape(batch, height // 2, 2, width // 2, 2, channels)
        cells = cells.transpose(0, 1, 3, 5, 2, 4)
        folded = cells.reshape(batch, height // 2, width // 2, 4 * channels)
        return self.conv(_convolve_3d(self.conv3d, folded))


class Unpack(nnx.Module):
    """Doubles the size by expanding the channels, and unfolding them into 2 x 2 cells."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.conv = Unit(inputs, outputs // 2, 3, rngs)
        self.conv3d = _xavier_conv(3, 8, 3, rngs)

    def __call__(self, x: Float[Array, "b h w i"]) -> Float[Array, "b 2*h 2*w o"]:
        batch, height, width, _ = x.shape
        cells = _convolve_3d(self.conv3d, self.conv(x)).reshape(batch, height, width, -1, 2, 2)
        return cells.transpose(0, 1, 4, 2, 5, 3).reshape(batch, 2 * height, 2 * width, -1)


class PackNetEncoder(nnx.Module):
    """Five stages, each of which ends with a packing layer."""

    channels: tuple[int, ...] = (64, 64, 64, 128, 256, 512)
    strides: tuple[int, ...] = _STRIDES

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        self.pre_calc = Unit(3, 64, 5, rngs)
        self.conv1 = Unit(64, 64, 7, rngs)
        stages: list[nnx.List[Any]] = [nnx.List([Pack(64, 5, rngs)])]
        widths = itertools.pairwise(self.channels[1:])
        for (inputs, outputs), count in zip(widths, (2, 2, 3, 3), strict=True):
            blocks = [Residual(inputs, outputs, rngs)]
            blocks += [Residual(outputs, outputs, rngs) for _ in range(count - 1)]
            stages.append(nnx.List([*blocks, Pack(outputs, 3, rngs)]))
        self.stages = nnx.List(stages)

    def __call__(
        self, image: Float[Array, "b h w 3"], train: bool = False
    ) -> list[Float[Array, "b _ _ _"]]:
        features = [self.pre_calc(image)]
        x = self.conv1(features[0])
        for stage in self.stages:
            for block in stage:
                x = run_block(block, x, train)
            features.append(x)
        return features


@dataclasses.dataclass(frozen=True)
class PackNetSettings:
    """The `packnet` decoder has no settings."""


class PackNetDecoder(nnx.Module):
    """Predicts inverse depth up to 2 at four scales. Each is also an input to the next finer."""

    def __init__(self, encoder: FeatureShapes, settings: PackNetSettings, rngs: nnx.Rngs) -> None:
        self.levels = tuple(level_at(encoder, stride) for stride in _STRIDES)
        self.coarsest_stride = encoder.strides[-1]
        skips = [encoder.channels[level] for level in self.levels]
        widths = (64, 64, 128, 256, 512, skips[-1])
        coarser_outputs = (1, 1, 1, 0, 0)
        self.unpack = nnx.List([Unpack(widths[n + 1], widths[n], rngs) for n in range(5)])
        self.iconv = nnx.List(
            [Unit(widths[n] + skips[n] + coarser_outputs[n], widths[n], 3, rngs) for n in range(5)]
        )
        self.heads = nnx.List([_xavier_conv(width, 1, 3, rngs) for width in widths[:4]])

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        skips = at_strides(features, self.levels, _STRIDES, self.coarsest_stride)
        x = skips[-1]
        outputs: list[Array] = []  # coarsest first
        for level in reversed(range(5)):
            coarser = [double(outputs[-1]).astype(x.dtype)] if outputs else []
            joined = jnp.concatenate([self.unpack[level](x), skips[level], *coarser], axis=-1)
            x = self.iconv[level](joined)
            if level < len(self.heads):
                outputs.append(2 * jax.nn.sigmoid(self.heads[level](x, jnp.float32)))
        return Prediction([jnp.maximum(output[..., 0], SKY) for output in reversed(outputs)])


class PackNetPose(nnx.Module):
    """Estimates the camera's motion to both neighbours of a frame at once."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        widths = (9, 16, 32, 64, 128, 256, 256, 256)
        sizes = (7, 5, 3, 3, 3, 3, 3)
        self.convs = nnx.List(
            [
                _xavier_conv(inputs, outputs, size, rngs, stride=2)
                for (inputs, outputs), size in zip(itertools.pairwise(widths), sizes, strict=True)
            ]
        )
        self.norms = nnx.List([GroupNorm(width) for width in widths[1:]])
        self.head = _xavier_conv(256, 12, 1, rngs)

    def __call__(self, frames: Float[Array, "b 3 h w 3"]) -> Float[Array, "b 2 4 4"]:
        """Return `source_from_target` for the previous frame and for the next."""
        x = jnp.concatenate([frames[:, 1], frames[:, 0], frames[:, 2]], axis=-1)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = jax.nn.relu(norm(conv(x)))
        motion = 0.01 * jnp.mean(self.head(x, jnp.float32), axis=(1, 2)).reshape(-1, 2, 6)
        return euler_transform(motion[..., 3:], motion[..., :3])
