"""Layers with PyTorch's padding, initial values and statistics, on top of our fast kernels."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxdepth.kernels.convolution import convolve, dense
from jaxdepth.kernels.normalisation import batch_norm, biased_elu, normalise

# PyTorch's names for the arrays of `BatchNorm`, where they differ.
NORM_NAMES = {"weight": "scale", "running_mean": "mean", "running_var": "variance"}
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def standardise_image(image: Float[Array, "b h w 3"]) -> Float[Array, "b h w 3"]:
    """RGB in [0, 1], standardised by ImageNet's statistics."""
    return ((image - _MEAN) / _DEVIATION).astype(image.dtype)


def uniform(rngs: nnx.Rngs, shape: tuple[int, ...], fan_in: int) -> nnx.Param:
    """A parameter drawn from +-1 / sqrt(fan_in)."""
    key, bound = rngs.params(), 1 / math.sqrt(fan_in)
    if isinstance(key, jax.core.Tracer):
        return nnx.Param(jax.random.uniform(key, shape, jnp.float32, -bound, bound))
    # JAX would compile its sampler once for each shape, which takes 20 s for a whole model.
    draws = np.random.default_rng(np.asarray(jax.random.key_data(key))).random(shape, np.float32)
    return nnx.Param(jax.device_put((2 * draws - 1) * bound))


def filled(shape: int | tuple[int, ...], value: float) -> Float[Array, "..."]:
    """A constant array, made without compiling."""
    return jax.device_put(np.full(shape, value, np.float32))


class Conv(nnx.Module):
    """A square convolution that keeps the size, or divides it by the stride."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        *,
        stride: int = 1,
        reflect: bool = False,
        bias: bool = True,
        rngs: nnx.Rngs,
    ) -> None:
        self.stride, self.reflect = stride, reflect
        self.kernel = uniform(rngs, (size, size, inputs, outputs), size * size * inputs)
        self.bias = uniform(rngs, (outputs,), size * size * inputs) if bias else None

    def __call__(
        self, x: Float[Array, "b h w i"], dtype: DTypeLike | None = None
    ) -> Float[Array, "b oh ow o"]:
        y = convolve(x, self.kernel[...], stride=self.stride, reflect=self.reflect, dtype=dtype)
        return y if self.bias is None else (y + self.bias[...]).astype(y.dtype)


class ConvElu(nnx.Module):
    """The decoders' unit: mirrored padding, a 3 x 3 convolution with a bias, and an ELU."""

    def __init__(self, inputs: int, outputs: int, *, stride: int = 1, rngs: nnx.Rngs) -> None:
        self.stride = stride
        self.kernel = uniform(rngs, (3, 3, inputs, outputs), 9 * inputs)
        self.bias = uniform(rngs, (outputs,), 9 * inputs)

    def __call__(self, x: Float[Array, "b h w i"]) -> Float[Array, "b oh ow o"]:
        y = convolve(x, self.kernel[...], stride=self.stride, reflect=True)
        return biased_elu(y, self.bias[...])


class Linear(nnx.Module):
    """An affine map of the last axis."""

    def __init__(self, inputs: int, outputs: int, *, rngs: nnx.Rngs) -> None:
        self.kernel = uniform(rngs, (inputs, outputs), inputs)
        self.bias = uniform(rngs, (outputs,), inputs)

    def __call__(self, x: Float[Array, "*b i"]) -> Float[Array, "*b o"]:
        return (dense(x, self.kernel[...]) + self.bias[...]).astype(x.dtype)


class BatchNorm(nnx.Module):
    """Batch normalisation, fused with the residual sum and the ReLU that may follow it."""

    def __init__(self, channels: int) -> None:
        self.scale = nnx.Param(filled(channels, 1))
        self.bias = nnx.Param(filled(channels, 0))
        self.mean = nnx.BatchStat(filled(channels, 0))
        self.variance = nnx.BatchStat(filled(channels, 1))

    def __call__(
        self,
        x: Float[Array, "b h w c"],
        train: bool,
        shortcut: Float[Array, "b h w c"] | None = None,
        relu: bool = False,
    ) -> Float[Array, "b h w c"]:
        rest = (self.scale[...], self.bias[...], shortcut, relu)
        if not train:
            return normalise(x, self.mean[...], self.variance[...], *rest)
        y, mean, variance = batch_norm(x, *rest)
        count = math.prod(x.shape[:-1])
        self.mean[...] = 0.9 * self.mean[...] + 0.1 * mean
        self.variance[...] = 0.9 * self.variance[...] + 0.1 * count / max(count - 1, 1) * variance
        return y
