"""The DPT decoder (Ranftl et al., ICCV 2021), as Depth Anything V2 (Yang et al., 2024) has it."""

import dataclasses
import math
import re
from typing import Annotated

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.convolution import dense
from jaxdepth.kernels.resampling import resize_aligned
from jaxdepth.models.arrays import ScaleParam
from jaxdepth.models.decoders.prediction import SKY, Features, Prediction
from jaxdepth.models.encoders.dinov2_files import PATCH
from jaxdepth.models.encoders.interface import Encoder
from jaxdepth.models.layers import Conv, filled, uniform
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.settings import Count, Positive, Rule

_STRIDES = (4, 8, 16, 32)
# The published neck and fusion widths, by the encoder's. Other encoders get the first.
_WIDTHS = {
    384: ("48,96,192,384", 64),
    768: ("96,192,384,768", 128),
    1024: ("256,512,1024,1024", 256),
}
_FOUR = Rule(lambda text: bool(re.fullmatch(r"([1-9]\d*(,[1-9]\d*){3})?", text)), "four widths")


@dataclasses.dataclass(frozen=True)
class DptSettings:
    relative: bool = False  # inverse depth up to a scale and a shift, in place of metres
    max_depth: float = 0.0  # 0 is that of the starting model, or else 80 m
    initial_depth: Positive = 3.0
    neck: Annotated[str, _FOUR] = ""  # this and `fusion` follow the encoder unless they are set
    fusion: int = 0
    head: Count = 32

    def __post_init__(self) -> None:
        if self.initial_depth >= self.farthest:
            raise InputError("decoder.initial_depth must lie below decoder.max_depth.")

    @property
    def farthest(self) -> float:
        return self.max_depth or 80.0


class Enlarge(nnx.Module):
    """A transposed convolution whose size is its stride: a product and a reshape."""

    def __init__(self, width: int, factor: int, rngs: nnx.Rngs) -> None:
        self.kernel = uniform(rngs, (factor, factor, width, width), width)  # outputs before inputs
        self.bias = uniform(rngs, (width,), width)

    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b _ _ c"]:
        (b, h, w, c), k = x.shape, self.kernel.shape[0]
        y = dense(x, self.kernel[...].reshape(-1, c).T).reshape(b, h, w, k, k * c).swapaxes(2, 3)
        return (y.reshape(b, h * k, w * k, c) + self.bias[...]).astype(x.dtype)


class Reassemble(nnx.Module):
    """From one of the encoder's maps, at `stride`, to one at `wanted`."""

    def __init__(self, inputs: int, width: int, stride: int, wanted: int, rngs: nnx.Rngs) -> None:
        self.projection = Conv(inputs, width, 1, rngs=rngs)
        resize: Enlarge | Conv | None = None
        if stride > wanted:
            resize = Enlarge(width, stride // wanted, rngs)
        elif stride < wanted:
            resize = Conv(width, width, 3, stride=wanted // stride, rngs=rngs)
        self.resize = resize

    def __call__(self, x: Float[Array, "b h w i"]) -> Float[Array, "b _ _ c"]:
        return self.projection(x) if self.resize is None else self.resize(self.projection(x))


class Residual(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.convolution1, self.convolution2 = (Conv(width, width, 3, rngs=rngs) for _ in range(2))

    def __call__(self, x: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
        return x + self.convolution2(jax.nn.relu(self.convolution1(jax.nn.relu(x))))


class FusionLayer(nnx.Module):
    def __init__(self, width: int, first: bool, rngs: nnx.Rngs) -> None:
        self.residual_layer1 = None if first else Residual(width, rngs)
        self.residual_layer2 = Residual(width, rngs)
        self.projection = Conv(width, width, 1, rngs=rngs)

    def __call__(
        self, x: Float[Array, "b h w c"], skip: Float[Array, "b h w c"], size: tuple[int, ...]
    ) -> Float[Array, "b _ _ c"]:
        if self.residual_layer1 is not None:
            x = x + self.residual_layer1(skip)
        # The projection commutes with the resize, and is cheaper before it.
        return resize_aligned(self.projection(self.residual_layer2(x)), *size)


class DptDecoder(nnx.Module):
    """It gives 14 pixels for each token. Its parts have their published names.

    Metres are max_depth sigmoid(exp(log_gain) x + level). Those two numbers are ours: they let the
    range move quickly while the edges stay, and an export folds them into the last convolution.
    """

    def __init__(self, encoder: Encoder, settings: DptSettings, rngs: nnx.Rngs) -> None:
        self.relative, self.max_depth = settings.relative, settings.farthest
        self.levels = tuple(max(len(encoder.strides) - n, 0) for n in (4, 3, 2, 1))
        neck, fusion = _WIDTHS.get(encoder.channels[0], _WIDTHS[384])
        widths, fusion = (
            list(map(int, (settings.neck or neck).split(","))),
            settings.fusion or fusion,
        )
        self.reassemble = nnx.List(
            [
                Reassemble(encoder.channels[level], width, encoder.strides[level], wanted, rngs)
                for level, width, wanted in zip(self.levels, widths, _STRIDES, strict=True)
            ]
        )
        self.convs = nnx.List([Conv(width, fusion, 3, bias=False, rngs=rngs) for width in widths])
        self.fusions = nnx.List([FusionLayer(fusion, n == 0, rngs) for n in range(4)])
        self.conv1 = Conv(fusion, fusion // 2, 3, rngs=rngs)
        self.conv2 = Conv(fusion // 2, settings.head, 3, rngs=rngs)
        self.conv3 = Conv(settings.head, 1, 1, rngs=rngs)
        # The last ReLU passes no gradient where it gives 0, so relative depth starts above that.
        self.conv3.bias = nnx.Param(filled(1, 1 if self.relative else 0))
        if not self.relative:
            level = math.log(settings.initial_depth / (self.max_depth - settings.initial_depth))
            self.log_gain, self.level = ScaleParam(filled(1, 0)), ScaleParam(filled(1, level))

    def __call__(
        self, features: Features, image: Float[Array, "b h w 3"], train: bool
    ) -> Prediction:
        x = self.logits(features)
        if self.relative:
            return Prediction([jnp.maximum(x, SKY)])
        x = jnp.maximum(jnp.exp(self.log_gain[...]) * x + self.level[...], -20)
        return Prediction([(1 + jnp.exp(-x)) / self.max_depth])

    def logits(self, features: Features) -> Float[Array, "b h w"]:
        parts = zip(self.convs, self.reassemble, self.levels, strict=True)
        maps = [conv(reassemble(features[level])) for conv, reassemble, level in parts][::-1]
        sizes = [each.shape[1:3] for each in maps[1:]]
        sizes.append((2 * sizes[-1][0], 2 * sizes[-1][1]))
        x = maps[0]
        for fusion, skip, size in zip(self.fusions, maps, sizes, strict=True):
            x = fusion(x, skip, size)
        x = resize_aligned(self.conv1(x), PATCH * sizes[0][0], PATCH * sizes[0][1])
        return self.conv3(jax.nn.relu(self.conv2(x)), jnp.float32)[..., 0]
