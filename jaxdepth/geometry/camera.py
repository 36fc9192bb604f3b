"""Pinhole cameras. A camera is the 3 x 3 matrix [[fx, skew, cx], [0, fy, cy], [0, 0, 1]].

The formulas are written out by element: a matrix product would be rounded on an accelerator.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

NEAREST = 1e-6  # points behind the camera are projected as if they were this far in front


def pixel_rays(
    camera: Float[Array, "*b 3 3"], height: int, width: int
) -> tuple[Float[Array, "*b h w"], Float[Array, "*b h w"]]:
    """The x and y of each pixel's ray where it crosses z = 1."""
    k = camera[..., None, None, :, :].astype(jnp.float32)
    y = (jnp.arange(height)[:, None] - k[..., 1, 2]) / k[..., 1, 1]
    x = (jnp.arange(width) - k[..., 0, 2] - k[..., 0, 1] * y) / k[..., 0, 0]
    return x, jnp.broadcast_to(y, x.shape)


def back_project(
    depth: Float[Array, "*#b h w"], camera: Float[Array, "*#b 3 3"]
) -> Float[Array, "*b h w 3"]:
    """The point that each pixel sees, in the camera's frame."""
    x, y = pixel_rays(camera, *depth.shape[-2:])
    return jnp.stack([x * depth, y * depth, depth], axis=-1)


def project(
    points: Float[Array, "*#b h w 3"], camera: Float[Array, "*#b 3 3"]
) -> Float[Array, "*b h w 2"]:
    """The (column, row) at which each point appears."""
    k = camera[..., None, None, :, :].astype(jnp.float32)
    z = jnp.maximum(points[..., 2], NEAREST)
    x, y = points[..., 0] / z, points[..., 1] / z
    column = k[..., 0, 0] * x + k[..., 0, 1] * y + k[..., 0, 2]
    return jnp.stack([column, k[..., 1, 1] * y + k[..., 1, 2]], axis=-1)


def flip_camera(camera: Float[Array, "*b 3 3"], width: int) -> Float[Array, "*b 3 3"]:
    """The camera of the same image mirrored left to right."""
    camera = jnp.asarray(camera)
    return camera.at[..., 0, 2].set(width - 1 - camera[..., 0, 2]).at[..., 0, 1].multiply(-1)


def halve_camera(camera: Float[Array, "*b 3 3"]) -> Float[Array, "*b 3 3"]:
    """The camera of the same image at half the size."""
    return jnp.asarray(camera).at[..., :2, 2].add(-0.5).at[..., :2, :].multiply(0.5)
