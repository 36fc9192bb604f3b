"""Rigid motion, as 4 x 4 matrices named for both frames: p_a = a_from_b @ p_b."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def _assemble(
    rotation: Float[Array, "*b 3 3"], translation: Float[Array, "*b 3"]
) -> Float[Array, "*b 4 4"]:
    top = jnp.concatenate([rotation, translation[..., None]], axis=-1)
    bottom = jnp.broadcast_to(jnp.array([0.0, 0.0, 0.0, 1.0], top.dtype), (*top.shape[:-2], 1, 4))
    return jnp.concatenate([top, bottom], axis=-2)


def rigid_transform(
    axis_angle: Float[Array, "*b 3"], translation: Float[Array, "*b 3"]
) -> Float[Array, "*b 4 4"]:
    """Return the 4 x 4 matrix that rotates and then translates.

    Args:
        axis_angle: the axis of the rotation, with its angle in radians as the length.
        translation: the shift that follows the rotation.

    Example:
        >>> later_from_earlier = rigid_transform(jnp.zeros(3), jnp.array([0.0, 0.0, -1.0]))
    """
    v = axis_angle.astype(jnp.float32)
    squared = jnp.sum(v * v, axis=-1)[..., None, None]
    # Rodrigues' formula. The root has no gradient at zero, so small angles take a Taylor series.
    small = squared < 1e-4
    angle = jnp.sqrt(jnp.where(small, 1.0, squared))
    sine = jnp.where(small, 1 - squared / 6, jnp.sin(angle) / angle)
    versine = jnp.where(small, 0.5 - squared / 24, 2 * (jnp.sin(angle / 2) / angle) ** 2)
    eye = jnp.eye(3, dtype=jnp.float32)
    cross = jnp.cross(eye, v[..., None, :])
    rotation = eye + sine * cross + versine * (v[..., :, None] * v[..., None, :] - squared * eye)
    return _assemble(rotation, translation.astype(jnp.float32))


def euler_transform(
    angles: Float[Array, "*b 3"], translation: Float[Array, "*b 3"]
) -> Float[Array, "*b 4 4"]:
    """Return the matrix that rotates by Rx Ry Rz, in radians, and then translates."""
    sx, sy, sz = jnp.moveaxis(jnp.sin(angles), -1, 0)
    cx, cy, cz = jnp.moveaxis(jnp.cos(angles), -1, 0)
    rows = [
        [cy * cz, -cy * sz, sy],
        [cx * sz + sx * sy * cz, cx * cz - sx * sy * sz, -sx * cy],
        [sx * sz - cx * sy * cz, sx * cz + cx * sy * sz, cx * cy],
    ]
    rotation = jnp.stack([jnp.stack(row, axis=-1) for row in rows], axis=-2)
    return _assemble(rotation, translation)


def invert_transform(a_from_b: Float[Array, "*b 4 4"]) -> Float[Array, "*b 4 4"]:
    """Return `b_from_a`, the inverse of a rigid transform."""
    rotation = jnp.swapaxes(a_from_b[..., :3, :3], -1, -2)
    return _assemble(rotation, -jnp.sum(rotation * a_from_b[..., None, :3, 3], axis=-1))


def transform_points(
    points: Float[Array, "*#b h w 3"], a_from_b: Float[Array, "*#b 4 4"]
) -> Float[Array, "*b h w 3"]:
    """Move points from frame b to frame a."""
    matrix = a_from_b[..., None, None, :3, :]
    moved = matrix[..., 3]
    for axis in range(3):  # a matrix product would be rounded on an accelerator
        moved = moved + matrix[..., axis] * points[..., axis, None]
    return moved
