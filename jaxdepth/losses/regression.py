"""The twelve losses of Lienen et al., "Robust Regression for Monocular Depth Estimation" (2021).

Each takes a prediction and a target in metres, and a mask of the valid pixels, and returns one
value for each image: 0 if no pixel is valid. Masked pixels may hold anything, NaN included. The
constants may be traced, and so batched or differentiated.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Shaped
from jaxtyping import ArrayLike as AnyArray

Depth: TypeAlias = Float[AnyArray, "*b h w"]
Mask: TypeAlias = Shaped[AnyArray, "*b h w"]
Map: TypeAlias = Float[Array, "*b h w"]
Loss: TypeAlias = Float[Array, "*b"]
_PIXELS = (-2, -1)


def _masked(depth: Depth, mask: Mask) -> Map:
    """Set masked pixels to 1 m before any arithmetic, so that they reach no gradient."""
    return jnp.where(mask, depth, jnp.float32(1))


def _distance(prediction: Depth, target: Depth, mask: Mask) -> Map:
    residual = _masked(prediction, mask) - _masked(target, mask)
    return residual * jnp.sign(residual)  # `abs` has slope 1 at 0


def _mean(values: Map, mask: Mask) -> Loss:
    count = jnp.count_nonzero(jnp.asarray(mask), axis=_PIXELS)
    return jnp.sum(jnp.where(mask, values, 0), axis=_PIXELS) / jnp.maximum(count, 1)


def _root(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Return the square root, with value and slope 0 wherever x is not positive."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


def _threshold(a: Map, c: ArrayLike) -> Float[Array, "*b 1 1"]:
    """Return `c` times the image's own largest error, so that batching changes nothing."""
    return jax.lax.stop_gradient(jnp.max(a, axis=_PIXELS, keepdims=True)) * c


def _parabola(a: Map, t: Float[Array, "*b 1 1"]) -> Map:
    return (a * a + t * t) / (2 * jnp.maximum(t, 1e-9))


def l1(prediction: Depth, target: Depth, mask: Mask) -> Loss:
    """Return the mean absolute error."""
    return _mean(_distance(prediction, target, mask), mask)


def l2(prediction: Depth, target: Depth, mask: Mask) -> Loss:
    """Return the mean squared error."""
    return _mean(_distance(prediction, target, mask) ** 2, mask)


def huber(prediction: Depth, target: Depth, mask: Mask, *, c: ArrayLike = 0.2) -> Loss:
    """Return Huber's loss, which is quadratic for small errors and linear for large ones.

    With a the absolute error and t = c max(a), it is (a² + t²) / 2t up to t, and a beyond it.
    """
    a = _distance(prediction, target, mask)
    t = _threshold(a, c)
    return _mean(jnp.where(a <= t, _parabola(a, t), a), mask)


def berhu(prediction: Depth, target: Depth, mask: Mask, *, c: ArrayLike = 0.2) -> Loss:
    """Return the reverse Huber loss (Laina et al., 2016), which is quadratic for large errors.

    With a the absolute error and t = c max(a), it is a up to t, and (a² + t²) / 2t beyond it.
    """
    a = _distance(prediction, target, mask)
    t = _threshold(a, c)
    return _mean(jnp.where(a <= t, a, _parabola(a, t)), mask)


def ruber(prediction: Depth, target: Depth, mask: Mask, *, c: ArrayLike = 0.2) -> Loss:
    """Return the Ruber loss (Irie et al., 2019), which grows as a square root for large errors.

    With a the absolute error and t = c max(a), it is a up to t, and sqrt(2ta - t²) beyond it.
    """
    a = _distance(prediction, target, mask)
    t = _threshold(a, c)
    return _mean(jnp.where(a <= t, a, _root(t * (2 * a - t))), mask)


def barron(
    prediction: Depth, target: Depth, mask: Mask, *, alpha: ArrayLike = 1.0, c: ArrayLike = 1.0
) -> Loss:
    """Return Barron's general robust loss (2019), whose shape `alpha` sets.

    With r the error and b = |alpha - 2|, it is (b / alpha) (((r/c)² / b + 1)^(alpha/2) - 1).
    That is half of (r/c)² at alpha = 2, and Cauchy's loss at alpha = 0. `c` is in metres.
    """
    squared = (_distance(prediction, target, mask) / c) ** 2
    # Through expm1 and log1p, a step of 1e-7 from either pole gives its limit to float32 accuracy.
    b = jnp.maximum(jnp.abs(alpha - 2), 1e-7)
    power = jnp.where(jnp.abs(alpha) < 1e-7, 1e-7, alpha)
    return _mean(b / power * jnp.expm1(power / 2 * jnp.log1p(squared / b)), mask)


def trimmed(prediction: Depth, target: Depth, mask: Mask, *, fraction: ArrayLike = 0.2) -> Loss:
    """Return the mean absolute error without the largest errors (Ranftl et al., 2020).

    Of n valid pixels, the floor((1 - fraction) n) with the smallest errors count.
    """
    a = jnp.where(mask, _distance(prediction, target, mask), jnp.inf)
    count = jnp.count_nonzero(jnp.asarray(mask), axis=_PIXELS)[..., None]
    # The factor keeps a product such as 0.3 x 10 from rounding up past a whole number.
    kept = count - jnp.ceil(jax.lax.stop_gradient(fraction) * count * (1 - 3e-7))
    ordered = jnp.sort(a.reshape(*a.shape[:-2], -1), axis=-1)
    chosen = jnp.where(jnp.arange(ordered.shape[-1]) < kept, ordered, 0)
    mean = jnp.sum(chosen / jnp.maximum(kept, 1), axis=-1)
    return jnp.where(jnp.isnan(a).any(_PIXELS), jnp.nan, mean)  # NaN sorts last, but must show


def scaled_si(
    prediction: Depth, target: Depth, mask: Mask, *, alpha: ArrayLike = 10.0, lam: ArrayLike = 0.85
) -> Loss:
    """Return the scaled scale-invariant loss, or SILog (Lee et al., 2019).

    With g = ln prediction - ln target, it is alpha sqrt(mean g² - lam (mean g)²).
    Depths below a micrometre count as one micrometre.
    """
    log_prediction = jnp.log(jnp.maximum(_masked(prediction, mask), 1e-6))
    log_target = jnp.log(jnp.maximum(_masked(target, mask), 1e-6))
    g = log_prediction - log_target
    offset = _mean(g, mask)
    variance = _mean((g - offset[..., None, None]) ** 2, mask)
    return _root(variance + (1 - lam) * offset**2) * alpha


def weighted_l2(prediction: Depth, target: Depth, mask: Mask) -> Loss:
    """Return the mean squared error over the Kinect's variance (Nguyen et al., 2012)."""
    deviation = 0.0012 + 0.0019 * (_masked(target, mask) - 0.4) ** 2
    return _mean((_distance(prediction, target, mask) / deviation) ** 2, mask)


def _outside(
    prediction: Depth, target: Depth, mask: Mask, epsilon: ArrayLike, relative: ArrayLike
) -> Map:
    """Return the distance to the interval target ± (epsilon + relative x target)."""
    half_width = epsilon + relative * _masked(target, mask)
    return jnp.maximum(_distance(prediction, target, mask) - half_width, 0)


def osl_l1(
    prediction: Depth,
    target: Depth,
    mask: Mask,
    *,
    epsilon: ArrayLike = 0.1,
    relative: ArrayLike = 0.0,
) -> Loss:
    """Return the optimistic superset loss, which ignores errors within a tolerance.

    It is the least absolute error over the interval target ± (epsilon + relative x target).
    """
    return _mean(_outside(prediction, target, mask, epsilon, relative), mask)


def osl_l2(
    prediction: Depth,
    target: Depth,
    mask: Mask,
    *,
    epsilon: ArrayLike = 0.1,
    relative: ArrayLike = 0.0,
) -> Loss:
    """Return the least squared error over the same interval as `osl_l1`."""
    return _mean(_outside(prediction, target, mask, epsilon, relative) ** 2, mask)


def fosl_l1(
    prediction: Depth,
    target: Depth,
    mask: Mask,
    *,
    epsilon: ArrayLike = 0.1,
    delta: ArrayLike = 1.0,
    relative: ArrayLike = 0.0,
) -> Loss:
    """Return the fuzzy optimistic superset loss, whose tolerance has soft ends.

    It is `osl_l1` averaged over the cuts of a trapezoid: that interval, with ramps `delta` wide.
    With d the distance to the interval, it is d² / 2 delta up to delta, then d - delta / 2.
    """
    d = _outside(prediction, target, mask, epsilon, relative)
    return _mean(jnp.where(d <= delta, d * d / (2 * jnp.maximum(delta, 1e-9)), d - delta / 2), mask)


RegressionLoss: TypeAlias = Callable[..., Loss]
TWELVE: dict[str, RegressionLoss] = {
    loss.__name__: loss
    for loss in (
        l1,
        l2,
        huber,
        berhu,
        ruber,
        barron,
        trimmed,
        scaled_si,
        weighted_l2,
        osl_l1,
        osl_l2,
        fosl_l1,
    )
}
