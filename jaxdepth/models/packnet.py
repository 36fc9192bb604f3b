"""PackNet-SfM's three networks (Guizilini et al., CVPR 2020). Parts have their published names."""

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
from jaxdepth.models.decoders.pyramid import at_stride
from jaxdepth.models.encoders.interface import Encoder, level_at
from jaxdepth.models.layers import Conv, filled

Map = Float[Array, "b _ _ _"]
_GROUPS = 16
_STRIDES = (1, 2, 4, 8, 16, 32)


def _conv(inputs: int, outputs: int, size: int, rngs: nnx.Rngs, stride: int = 1) -> Conv:
    """With Xavier's initial kernel, and no initial bias."""
    conv = Conv(inputs, outputs, size, stride=stride, rngs=rngs)
    conv.kernel.set_value(conv.kernel.get_value() * (6 * inputs / (inputs + outputs)) ** 0.5)
    conv.bias = nnx.Param(filled(outputs, 0))
    return conv


class GroupNorm(nnx.Module):
    def __init__(self, channels: int) -> None:
        self.scale, self.bias = nnx.Param(filled(channels, 1)), nnx.Param(filled(channels, 0))

    def __call__(self, x: Map) -> Map:
        groups = x.astype(jnp.float32).reshape(x.shape[0], -1, _GROUPS, x.shape[3] // _GROUPS)
        groups -= jnp.mean(groups, (1, 3), keepdims=True)
        groups *= jax.lax.rsqrt(jnp.mean(groups * groups, (1, 3), keepdims=True) + 1e-5)
        return (groups.reshape(x.shape) * self.scale[...] + self.bias[...]).astype(x.dtype)


class Unit(nnx.Module):
    def __init__(self, inputs: int, outputs: int, size: int, rngs: nnx.Rngs) -> None:
        self.conv_base, self.normalize = _conv(inputs, outputs, size, rngs), GroupNorm(outputs)

    def __call__(self, x: Map) -> Map:
        return jax.nn.elu(self.normalize(self.conv_base(x)))


class Residual(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.conv1, self.conv2 = Unit(inputs, outputs, 3, rngs), Unit(outputs, outputs, 3, rngs)
        self.conv3, self.normalize = _conv(inputs, outputs, 1, rngs), GroupNorm(outputs)

    def __call__(self, x: Map, train: bool) -> Map:
        return jax.nn.elu(self.normalize(self.conv2(self.conv1(x)) + self.conv3(x)))


def _expanded(conv: Conv, x: Float[Array, "b h w c"]) -> Float[Array, "b h w 8*c"]:
    """A 3D convolution from one feature to eight, as a 2D one over neighbouring channels."""
    b, h, w, c = x.shape
    padded = jnp.pad(x.transpose(0, 3, 1, 2), ((0, 0), (1, 1), (0, 0), (0, 0)))
    y = conv(jnp.stack([padded[:, n : n + c] for n in range(3)], axis=-1).reshape(b * c, h, w, 3))
    return y.reshape(b, c, h, w, 8).transpose(0, 2, 3, 4, 1).reshape(b, h, w, 8 * c)


class Pack(nnx.Module):
    def __init__(self, width: int, size: int, rngs: nnx.Rngs) -> None:
        self.conv, self.conv3d = Unit(32 * width, width, size, rngs), _conv(3, 8, 3, rngs)

    def __call__(self, x: Map, train: bool) -> Map:
        b, h, w, c = x.shape
        cells = x.reshape(b, h // 2, 2, w // 2, 2, c).transpose(0, 1, 3, 5, 2, 4)
        return self.conv(_expanded(self.conv3d, cells.reshape(b, h // 2, w // 2, 4 * c)))


class Unpack(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.conv, self.conv3d = Unit(inputs, outputs // 2, 3, rngs), _conv(3, 8, 3, rngs)

    def __call__(self, x: Map) -> Map:
        b, h, w, _ = x.shape
        cells = _expanded(self.conv3d, self.conv(x)).reshape(b, h, w, -1, 2, 2)
        return cells.transpose(0, 1, 4, 2, 5, 3).reshape(b, 2 * h, 2 * w, -1)


class PackNetEncoder(nnx.Module):
    channels: tuple[int, ...] = (64, 64, 64, 128, 256, 512)
    strides: tuple[int, ...] = _STRIDES
    has_blocks = True

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        self.pre_calc, self.conv1 = Unit(3, 64, 5, rngs), Unit(64, 64, 7, rngs)
        stages: list[nnx.List[Any]] = [nnx.List([Pack(64, 5, rngs)])]
        for (inputs, width), count in zip(
            itertools.pairwise(self.channels[1:]), (2, 2, 3, 3), strict=True
        ):
            blocks = [Residual(width if n else inputs, width, rngs) for n in range(count)]
            stages.append(nnx.List([*blocks, Pack(width, 3, rngs)]))
        self.stages = nnx.List(stages)

    def __call__(self, image: Float[Array, "b h w 3"], train: bool = False) -> list[Map]:
        features = [self.pre_calc(image)]
        x = self.conv1(features[0])
        for stage in self.stages:
            for block in stage:
                x = run_block(block, x, train)
            features.append(x)
        return features


@dataclasses.dataclass(frozen=True)
class PackNetSettings:
    pass


class PackNetDecoder(nnx.Module):
    """Inverse depth up to 2, at four scales. Each also joins the next finer level."""

    def __init__(self, encoder: Encoder, settings: PackNetSettings, rngs: nnx.Rngs) -> None:
        self.levels = tuple(level_at(encoder, stride) for stride in _STRIDES)
        self.coarsest, skips = encoder.strides[-1], [encoder.channels[n] for n in self.levels]
        widths = (64, 64, 128, 256, 512, skips[-1])
        self.unpack = nnx.List([Unpack(widths[n + 1], widths[n], rngs) for n in range(5)])
        self.iconv = nnx.List(
            [Unit(widths[n] + skips[n] + (n < 3), widths[n], 3, rngs) for n in range(5)]
        )
        self.heads = nnx.List([_conv(width, 1, 3, rngs) for width in widths[:4]])

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        maps = [
            at_stride(features, n, self.coarsest, s)
            for n, s in zip(self.levels, _STRIDES, strict=True)
        ]
        x, outputs = maps[-1], list[Array]()
        for n in reversed(range(5)):
            coarser = [double(each).astype(x.dtype) for each in outputs[-1:]]
            x = self.iconv[n](jnp.concatenate([self.unpack[n](x), maps[n], *coarser], axis=-1))
            if n < 4:
                outputs.append(2 * jax.nn.sigmoid(self.heads[n](x, jnp.float32)))
        return Prediction([jnp.maximum(each[..., 0], SKY) for each in outputs[::-1]])


class PackNetPose(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        widths = (9, 16, 32, 64, 128, 256, 256, 256)
        plan = zip(itertools.pairwise(widths), (7, 5, 3, 3, 3, 3, 3), strict=True)
        self.convs = nnx.List([_conv(*pair, size, rngs, stride=2) for pair, size in plan])
        self.norms = nnx.List([GroupNorm(width) for width in widths[1:]])
        self.head = _conv(256, 12, 1, rngs)

    def __call__(self, frames: Float[Array, "b 3 h w 3"]) -> Float[Array, "b 2 4 4"]:
        """`source_from_target`, for the previous and the next frame at once."""
        x = jnp.concatenate([frames[:, 1], frames[:, 0], frames[:, 2]], axis=-1)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = jax.nn.relu(norm(conv(x)))
        motion = 0.01 * jnp.mean(self.head(x, jnp.float32), axis=(1, 2)).reshape(-1, 2, 6)
        return euler_transform(motion[..., 3:], motion[..., :3])
