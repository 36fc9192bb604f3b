"""Camera motion from points of known depth, and the places where another frame sees them: PnP."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdepth.geometry.motion import rigid_transform
from jaxdepth.geometry.solving import solve_positive

ITERATIONS = 10


def rays_of(pixels: Float[Array, "*n 2"], camera: Float[Array, "3 3"]) -> Float[Array, "*n 2"]:
    """The x and y of each pixel's ray where it crosses z = 1."""
    y = (pixels[..., 1] - camera[1, 2]) / camera[1, 1]
    return jnp.stack([(pixels[..., 0] - camera[0, 2] - camera[0, 1] * y) / camera[0, 0], y], -1)


def carry(
    rays: Float[Array, "n 2"], inverse_depth: Float[Array, " n"], motion: Float[Array, "4 4"]
) -> tuple[Float[Array, "n 2"], Float[Array, " n"]]:
    """The points' rays in the other frame, and their depth there over their depth here."""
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
    """The `source_from_target` with the least sum of log(1 + (miss / noise)^2), with no gradient.

    None is needed for that loss: at its minimum, it does not change with the motion.
    """
    inverse_depth = jax.lax.stop_gradient(inverse_depth)

    def improve(step: Array, motion: Float[Array, "4 4"]) -> Float[Array, "4 4"]:
        landed, ratio = carry(rays, inverse_depth, motion)
        (x, y), near, zero = landed.T, inverse_depth / ratio, jnp.zeros_like(ratio)
        across = jnp.stack([-x * y, 1 + x * x, -y, near, zero, -x * near], axis=-1)
        down = jnp.stack([-1 - y * y, x * y, x, zero, near, -y * near], axis=-1)
        jacobian, miss = jnp.stack([across, down], axis=1), landed - ends
        # At first every point misses by far, so none is taken for an outlier.
        tolerance = noise * jnp.maximum(1, 64 / 2.0**step)
        weight = seen / (1 + jnp.sum(miss**2, axis=-1) / tolerance**2)
        normal = jnp.einsum("n,nki,nkj->ij", weight, jacobian, jacobian) + 1e-4 * jnp.eye(6)
        change = -solve_positive(normal, jnp.einsum("n,nki,nk->i", weight, jacobian, miss))
        return rigid_transform(change[:3], change[3:]) @ motion

    with jax.default_matmul_precision("highest"):
        return jax.lax.fori_loop(0, ITERATIONS, improve, jnp.eye(4))
