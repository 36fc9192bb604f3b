"""Convolution of each channel by itself."""

import functools

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxdepth.kernels import choice


def depthwise(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c"], stride: int = 1
) -> Float[Array, "b oh ow c"]:
    """Convolves in the precision of `x`, with (k - 1) // 2 zeros on each side."""
    cpu, other = (functools.partial(form, stride=stride) for form in (_shifted_sum, _grouped))
    return choice.by_platform(x, kernel, cpu=cpu, other=other)


def _grouped(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c"], stride: int
) -> Float[Array, "b oh ow c"]:
    return lax.conv_general_dilated(
        x,
        kernel[:, :, None].astype(x.dtype),
        (stride, stride),
        [(len(kernel) // 2,) * 2] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1],
    )


def _shifted_sum(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c"], stride: int
) -> Float[Array, "b oh ow c"]:
    """One fused loop. XLA's own grouped convolution is far slower on a CPU."""
    (b, h, w, c), size = x.shape, len(kernel)
    padded = jnp.pad(x, ((0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)))
    products = [
        kernel[i, j] * lax.slice(padded, (0, i, j, 0), (b, h + i, w + j, c), (1, stride, stride, 1))
        for i in range(size)
        for j in range(size)
    ]
    return sum(products[1:], products[0]).astype(x.dtype)
