"""What follows a convolution: batch normalisation, or a bias and an ELU."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxdepth.kernels import dispatch, native

EPSILON = 1e-5
_NONE, _RELU, _ELU = np.arange(3, dtype=np.int32)  # Activation in channels.cc
_PARTS = 16  # partial sums; a fixed number, so that the total does not depend on the threads


def normalise(
    x: Float[Array, "b h w c"],
    mean: Float[Array, " c"],
    variance: Float[Array, " c"],
    scale: Float[Array, " c"],
    bias: Float[Array, " c"],
    shortcut: Float[Array, "b h w c"] | None,
    relu: bool,
) -> Float[Array, "b h w c"]:
    """Normalise by given statistics in float32, then add the shortcut and apply the ReLU."""
    y = (x.astype(jnp.float32) - mean) * (scale * lax.rsqrt(variance + EPSILON)) + bias
    y = y if shortcut is None else y + shortcut
    return (jax.nn.relu(y) if relu else y).astype(x.dtype)


def batch_norm(
    x: Float[Array, "b h w c"],
    scale: Float[Array, " c"],
    bias: Float[Array, " c"],
    shortcut: Float[Array, "b h w c"] | None,
    relu: bool,
) -> tuple[Float[Array, "b h w c"], Float[Array, " c"], Float[Array, " c"]]:
    """Normalise by the batch's own mean and variance, and also return those, with no gradient."""
    if dispatch.native(x.shape[-1]) or dispatch.accelerator():
        passes = _NATIVE if dispatch.native() else _FUSED
        y, mean, variance = _batch_norm(x, scale, bias, shortcut, relu, passes)
        return y, lax.stop_gradient(mean), lax.stop_gradient(variance)
    wide = x.astype(jnp.float32)
    mean = jnp.mean(wide, axis=(0, 1, 2))
    variance = jnp.maximum(jnp.mean(wide * wide, axis=(0, 1, 2)) - mean * mean, 0)
    y = normalise(x, mean, variance, scale, bias, shortcut, relu)
    return y, lax.stop_gradient(mean), lax.stop_gradient(variance)


def biased_elu(x: Float[Array, "b h w c"], bias: Float[Array, " c"]) -> Float[Array, "b h w c"]:
    """Return elu(x + bias)."""
    if dispatch.native(x.shape[-1]):
        return _elu(x, bias, _NATIVE)
    if dispatch.accelerator():
        return _elu(x, bias, _FUSED)
    return dispatch.named("elu", jax.nn.elu, x + bias).astype(x.dtype)


class _Passes(NamedTuple):
    """The passes over a feature map from which both operations and their gradients are built.

    Attributes:
        moments: each channel's sums of x and of its square.
        activate: activation(x * factors[0] + factors[1] + other * factors[2]).
        gradient: the gradient g before the activation, and the sums of g and g (x - centre).
    """

    moments: Callable[[Array], Any]
    activate: Callable[[Array, list[Array], Array | None, np.int32], Array]
    gradient: Callable[[Array, Array, Array, Array, np.int32], tuple[Array, Array, Array]]


def _sums(x: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((_PARTS, 2, x.shape[-1]), jnp.float32)


def _native_activate(
    x: Array, factors: list[Array], other: Array | None, activation: np.int32
) -> Array:
    if other is None:  # with two factors, the kernel ignores its second input
        factors = factors[:2]
        other = x
    return native.call("activate", x, x, other, jnp.stack(factors), activation=activation)


def _native_gradient(
    dy: Array, y: Array, x: Array, centre: Array, activation: np.int32
) -> tuple[Array, Array, Array]:
    results = (dy, _sums(x))
    g, sums = native.call("activate_gradient", results, dy, y, x, centre, activation=activation)
    return g, *sums.sum(0)


def _fused_moments(x: Array) -> list[Array]:
    wide = x.astype(jnp.float32)
    return [jnp.sum(power, axis=(0, 1, 2)) for power in (wide, wide * wide)]


def _fused_activate(
    x: Array, factors: list[Array], other: Array | None, activation: np.int32
) -> Array:
    y = x * factors[0] + factors[1]
    if other is not None:
        y += other * factors[2]
    if activation != _NONE:
        y = jax.nn.relu(y) if activation == _RELU else jax.nn.elu(y)
    return y.astype(x.dtype)


def _fused_gradient(
    dy: Array, y: Array, x: Array, centre: Array, activation: np.int32
) -> tuple[Array, Array, Array]:
    g = dy
    if activation != _NONE:
        g = jnp.where(y > 0, dy, 0 if activation == _RELU else dy * (y + 1))
    wide = g.astype(jnp.float32)
    return g, jnp.sum(wide, axis=(0, 1, 2)), jnp.sum(wide * (x - centre), axis=(0, 1, 2))


_NATIVE = _Passes(
    lambda x: native.call("moments", _sums(x), x).sum(0), _native_activate, _native_gradient
)
# Left to differentiate the plain formula, XLA keeps float32 copies of each map.
_FUSED = _Passes(_fused_moments, _fused_activate, _fused_gradient)


@functools.partial(jax.custom_vjp, nondiff_argnums=(4, 5))
def _batch_norm(
    x: Array, scale: Array, bias: Array, shortcut: Array | None, relu: bool, passes: _Passes
) -> tuple[Array, Array, Array]:
    mean, square = (total / (x.size // len(scale)) for total in passes.moments(x))
    variance = jnp.maximum(square - mean * mean, 0)
    gain = scale * lax.rsqrt(variance + EPSILON)
    factors = [gain, bias - mean * gain, jnp.ones_like(gain)]
    return passes.activate(x, factors, shortcut, _RELU if relu else _NONE), mean, variance


def _batch_norm_forward(
    x: Array, scale: Array, bias: Array, shortcut: Array | None, relu: bool, passes: _Passes
) -> tuple[Any, Any]:
    outputs = _batch_norm(x, scale, bias, shortcut, relu, passes)
    return outputs, (x, scale, shortcut, *outputs)


def _batch_norm_backward(
    relu: bool, passes: _Passes, saved: Any, cotangents: Any
) -> tuple[Any, ...]:
    x, scale, shortcut, y, mean, variance = saved
    g, d_bias, moment = passes.gradient(cotangents[0], y, x, mean, _RELU if relu else _NONE)
    inverse_deviation = lax.rsqrt(variance + EPSILON)
    count = x.size // len(scale)
    gain = scale * inverse_deviation
    d_scale = moment * inverse_deviation
    slope = -gain * inverse_deviation * d_scale / count
    dx = passes.activate(x, [slope, -gain * d_bias / count - slope * mean, gain], g, _NONE)
    return dx, d_scale, d_bias, None if shortcut is None else g


_batch_norm.defvjp(_batch_norm_forward, _batch_norm_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _elu(x: Array, bias: Array, passes: _Passes) -> Array:
    return passes.activate(x, [jnp.ones_like(bias), bias], None, _ELU)


def _elu_forward(x: Array, bias: Array, passes: _Passes) -> tuple[Array, Array]:
    y = _elu(x, bias, passes)
    return y, y


def _elu_backward(passes: _Passes, y: Array, dy: Array) -> tuple[Array, Array]:
    return passes.gradient(dy, y, y, jnp.zeros(y.shape[-1], jnp.float32), _ELU)[:2]


_elu.defvjp(_elu_forward, _elu_backward)
