"""Perspective-n-point: camera motion from points of known depth and their tracks."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdepth.geometry.motion import rigid_transform
from jaxdepth.geometry.solving import solve_positive

ITERATIONS = 10


def rays_of(pixels: Float[Array, "*n 2"], camera: Float[Array, "3 3"]) -> Float[Array, "*n 2"]:
    """Return the x and y of each pixel's ray where it crosses z = 1."""
    y = (pixels[..., 1] - camera[1, 2]) / camera[1, 1]
    x = (pixels[..., 0] - camera[0, 2] - camera[0, 1] * y) / camera[0, 0]
    return jnp.stack([x, y], -1)


def carry(
    rays: Float[Array, "n 2"], inverse_depth: Float[Array, " n"], motion: Float[Array, "4 4"]
) -> tuple[Float[Array, "n 2"], Float[Array, " n"]]:
    """Move points into another frame. Return their rays there, and new depth over old depth."""
    x, y = rays.T[..., None]
    columns = motion[:3].T
    point = x * columns[0] + y * columns[1] + columns[2] + inverse_depth[:, None] * columns[3]
    ratio = jnp.maximum(point[:, 2], 0.1)
    return point[:, :2] / ratio[:, None], ratio


def solve_pnp(
    rays: Float[Array, "n 2"],
    inverse_depth: Float[Array, " n"],
    ends: Float[Array, "n 2"],
    seen: Bool[Array, " n"],
    noise: Float[Array, ""],
) -> Float[Array, "4 4"]:
    """Return the `source_from_target` with the least sum of log(1 + (error / noise)^2).

    The result has no gradient. That loss needs none: at its minimum, its slope in the motion is 0.

    Args:
        rays: the points' rays in the target frame.
        inverse_depth: their inverse depth there.
        ends: the rays at which the source frame sees them.
        seen: which of them it sees.
        noise: the scale of the error in a ray.
    """
    inverse_depth = jax.lax.stop_gradient(inverse_depth)

    def improve(step: Array, motion: Float[Array, "4 4"]) -> Float[Array, "4 4"]:
        projected, depth_ratio = carry(rays, inverse_depth, motion)
        x, y = projected.T
        inverse_z = inverse_depth / depth_ratio
        zero = jnp.zeros_like(depth_ratio)
        across = jnp.stack([-x * y, 1 + x * x, -y, inverse_z, zero, -x * inverse_z], axis=-1)
        down = jnp.stack([-1 - y * y, x * y, x, zero, inverse_z, -y * inverse_z], axis=-1)
        jacobian = jnp.stack([across, down], axis=1)
        error = projected - ends
        # At first every error is large, so the tolerance starts wide.
        tolerance = noise * jnp.maximum(1, 64 / 2.0**step)
        weight = seen / (1 + jnp.sum(error**2, axis=-1) / tolerance**2)
        hessian = jnp.einsum("n,nki,nkj->ij", weight, jacobian, jacobian) + 1e-4 * jnp.eye(6)
        gradient = jnp.einsum("n,nki,nk->i", weight, jacobian, error)
        change = -solve_positive(hessian, gradient)
        return rigid_transform(change[:3], change[3:]) @ motion

    with jax.default_matmul_precision("highest"):
        return jax.lax.fori_loop(0, ITERATIONS, improve, jnp.eye(4))
