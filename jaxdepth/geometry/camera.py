"""Pinhole cameras. A camera is the 3 x 3 matrix [[fx, skew, cx], [0, fy, cy], [0, 0, 1]].

The formulas are written out by element: a matrix product would be rounded on an accelerator.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

NEAREST = 1e-6  # points behind the camera are projected as if they were this far in front


def pixel_rays(
    camera: Float[Array, "*b 3 3"], height: int, width: int
) -> tuple[Float[Array, "*b h w"], Float[Array, "*b h w"]]:
    """Return the x and y of each pixel's ray where it crosses z = 1."""
    k = camera[..., None, None, :, :].astype(jnp.float32)
    y = (jnp.arange(height)[:, None] - k[..., 1, 2]) / k[..., 1, 1]
    x = (jnp.arange(width) - k[..., 0, 2] - k[..., 0, 1] * y) / k[..., 0, 0]
    return x, jnp.broadcast_to(y, x.shape)


def back_project(
    depth: Float[Array, "*#b h w"], camera: Float[Array, "*#b 3 3"]
) -> Float[Array, "*b h w 3"]:
    """Return the 3D point that each pixel sees, in the camera's frame.

    Args:
        depth: each point's z coordinate.
        camera: the intrinsics, in the pixels of `depth`.
    """
    x, y = pixel_rays(camera, *depth.shape[-2:])
    return jnp.stack([x * depth, y * depth, depth], axis=-1)


def project(
    points: Float[Array, "*#b h w 3"], camera: Float[Array, "*#b 3 3"]
) -> Float[Array, "*b h w 2"]:
    """Return the (column, row) at which each point in the camera's frame appears."""
    k = camera[..., None, None, :, :].astype(jnp.float32)
    z = jnp.maximum(points[..., 2], NEAREST)
    x = points[..., 0] / z
    y = points[..., 1] / z
    column = k[..., 0, 0] * x + k[..., 0, 1] * y + k[..., 0, 2]
    row = k[..., 1, 1] * y + k[..., 1, 2]
    return jnp.stack([column, row], axis=-1)


def flip_camera(camera: Float[Array, "*b 3 3"], width: int) -> Float[Array, "*b 3 3"]:
    """Return the camera of an image of this `width` after it is mirrored left to right."""
    camera = jnp.asarray(camera)
    camera = camera.at[..., 0, 2].set(width - 1 - camera[..., 0, 2])
    return camera.at[..., 0, 1].multiply(-1)


def halve_camera(camera: Float[Array, "*b 3 3"]) -> Float[Array, "*b 3 3"]:
    """Return the camera of the same image at half the size."""
    camera = jnp.asarray(camera).at[..., :2, 2].add(-0.5)
    return camera.at[..., :2, :].multiply(0.5)
