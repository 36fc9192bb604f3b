"""Depth metrics, one value for each image. Masked pixels may hold anything, NaN included."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def depth_metrics(
    prediction: Float[Array, "*b h w"], target: Float[Array, "*b h w"], mask: Bool[Array, "*b h w"]
) -> dict[str, Float[Array, "*b"]]:
    """Return the standard scores of depth, by the names in docs/evaluation.md.

    Args:
        prediction: positive depths, already aligned if the protocol aligns them.
        target: the true depths, in the same unit.
        mask: the pixels to score. An image that has none scores 0.

    Example:
        >>> depth_metrics(prediction, target, target > 0)["abs_rel"]
    """
    prediction = jnp.where(mask, prediction, 1.0).astype(jnp.float32)
    target = jnp.where(mask, target, 1.0).astype(jnp.float32)
    count = jnp.maximum(jnp.sum(mask, axis=(-2, -1)), 1)

    def mean(x: Array) -> Float[Array, "*b"]:
        return jnp.sum(jnp.where(mask, x, 0.0), axis=(-2, -1)) / count

    def root_mean_square(x: Array) -> Float[Array, "*b"]:
        square = mean(x * x)
        return jnp.where(square == 0, 0.0, jnp.sqrt(jnp.where(square == 0, 1.0, square)))

    error = prediction - target
    log_error = jnp.log(prediction) - jnp.log(target)
    ratio = jnp.maximum(prediction / target, target / prediction)
    return {
        "abs_rel": mean(jnp.abs(error) / target),
        "sq_rel": mean(error**2 / target),
        "rmse": root_mean_square(error),
        "rmse_log": root_mean_square(log_error),
        "rmse_log1p": root_mean_square(jnp.log1p(prediction) - jnp.log1p(target)),
        "log10": mean(jnp.abs(log_error)) / jnp.log(10.0),
        "delta1": mean(ratio < 1.25),
        "delta2": mean(ratio < 1.25**2),
        "delta3": mean(ratio < 1.25**3),
    }


def median_scale(
    prediction: Float[Array, "*b h w"], target: Float[Array, "*b h w"], mask: Bool[Array, "*b h w"]
) -> Float[Array, "*b"]:
    """Return the factor that gives `prediction` the median of `target`, or 1 for an empty mask."""
    count = jnp.sum(mask, axis=(-2, -1))
    middle = jnp.stack([jnp.maximum(count - 1, 0) // 2, count // 2], axis=-1)

    def median(x: Array) -> Float[Array, "*b"]:
        ordered = jnp.sort(jnp.where(mask, x, jnp.inf).reshape(*mask.shape[:-2], -1))
        return jnp.where(count > 0, jnp.take_along_axis(ordered, middle, axis=-1).mean(-1), 1.0)

    return median(target) / median(prediction)


def align_affine(
    inverse_depth: Float[Array, "*b h w"],
    target: Float[Array, "*b h w"],
    mask: Bool[Array, "*b h w"],
) -> Float[Array, "*b h w"]:
    """Scale and shift `inverse_depth` to fit 1 / `target` by least squares, and return it."""
    count = jnp.maximum(jnp.sum(mask, axis=(-2, -1), keepdims=True), 1)

    def mean(x: Array) -> Float[Array, "*b 1 1"]:
        return jnp.sum(jnp.where(mask, x, 0.0), axis=(-2, -1), keepdims=True) / count

    inverse_target = 1 / jnp.where(mask, target, 1.0)
    centred = inverse_depth - mean(inverse_depth)
    variance = mean(centred**2)
    is_flat = variance <= 1e-12 * mean(inverse_depth**2)  # all that varies is rounding
    covariance = mean(centred * (inverse_target - mean(inverse_target)))
    scale = jnp.where(is_flat, 0, covariance / jnp.where(is_flat, 1, variance))
    return scale * centred + mean(inverse_target)
