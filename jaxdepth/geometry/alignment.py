"""Estimate camera motion directly from three frames and a depth map, with no network.

This is inverse compositional Gauss-Newton on an image pyramid, as in direct visual odometry.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdepth.geometry.camera import back_project, halve_camera
from jaxdepth.geometry.motion import invert_transform, rigid_transform
from jaxdepth.geometry.solving import solve_positive
from jaxdepth.geometry.synthesis import reproject, sample_bilinear

COARSEST = 8  # the fewest rows or columns in a level of the pyramid
ITERATIONS = 6  # at each level
OUTLIER = 0.1  # the difference in brightness at which a pixel's weight has halved
STRETCH = 1.6  # far from the answer, a linear model of the image gives steps that are too short


def _halve(x: Float[Array, "*b h w"]) -> Float[Array, "*b h//2 w//2"]:
    return x.reshape(*x.shape[:-2], x.shape[-2] // 2, 2, -1, 2).mean((-3, -1))


def _refine(
    frames: Float[Array, "3 h w"],
    inverse_depth: Float[Array, "h w"],
    camera: Float[Array, "3 3"],
    motion: Float[Array, "2 4 4"],
    steady: bool,
) -> Float[Array, "2 4 4"]:
    """Improve both motions at one level. If `steady`, they change by opposite amounts."""
    height, width = inverse_depth.shape
    sources = frames[::2, ..., None]
    target = frames[1]
    rays = back_project(jnp.ones_like(target), camera)
    down, across = jnp.gradient(target)
    # How a pixel's brightness changes as its point moves, times its depth.
    x = across * camera[0, 0]
    y = across * camera[0, 1] + down * camera[1, 1]
    slope = jnp.stack([x, y, -x * rays[..., 0] - y * rays[..., 1]], axis=-1)
    jacobian = jnp.concatenate([jnp.cross(rays, slope), slope * inverse_depth[..., None]], axis=-1)
    jacobian = jacobian.reshape(-1, 6)
    last_pixel = jnp.array([width - 1, height - 1])

    def improve(_: Array, motion: Float[Array, "2 4 4"]) -> Float[Array, "2 4 4"]:
        pixels = reproject(1 / inverse_depth, camera, motion)
        inside = jnp.all((pixels >= 0) & (pixels <= last_pixel), axis=-1).reshape(2, -1)
        residual = (sample_bilinear(sources, pixels)[..., 0] - target).reshape(2, -1)
        weight = inside / (1 + (residual / OUTLIER) ** 2)
        hessian = (weight[:, None] * jacobian.T) @ jacobian
        gradient = (weight * residual) @ jacobian
        if steady:
            hessian = hessian + hessian[::-1]
            gradient = gradient - gradient[::-1]
        damped = hessian + jnp.eye(6) * (1e-3 * hessian + 1e-3)  # a flat image gives no motion
        change = STRETCH * solve_positive(damped, gradient)
        return motion @ invert_transform(rigid_transform(change[:, :3], change[:, 3:]))

    return jax.lax.fori_loop(0, ITERATIONS, improve, motion)


def align(
    frames: Float[Array, "3 h w"], inverse_depth: Float[Array, "h w"], camera: Float[Array, "3 3"]
) -> Float[Array, "2 4 4"]:
    """Return `source_from_target` for the first and the last of three grey frames.

    The target is the middle frame. The coarse levels assume a constant speed, so that each source
    constrains the other's estimate. The result has no gradient.
    """
    pyramid = [jax.lax.stop_gradient((frames, inverse_depth, camera))]
    while all(size >= 2 * COARSEST and size % 2 == 0 for size in pyramid[-1][1].shape):
        frames, inverse_depth, camera = pyramid[-1]
        pyramid.append((_halve(frames), _halve(inverse_depth), halve_camera(camera)))
    motion = jnp.stack([jnp.eye(4)] * 2)
    with jax.default_matmul_precision("highest"):
        for level in reversed(range(len(pyramid))):
            motion = _refine(*pyramid[level], motion, steady=level > 0)
    return motion
