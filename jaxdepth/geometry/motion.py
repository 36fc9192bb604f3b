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
    """Rotates by |axis_angle| radians about `axis_angle` (Rodrigues' formula), then translates."""
    v = axis_angle.astype(jnp.float32)
    squared = jnp.sum(v * v, axis=-1)[..., None, None]
    # The root has no gradient at zero motion, so small angles take the Taylor series.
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
    """Rotates by Rx Ry Rz, in radians, and then translates."""
    (a, b, c), (p, q, r) = (jnp.moveaxis(f(angles), -1, 0) for f in (jnp.sin, jnp.cos))
    rows = [
        [q * r, -q * c, b],
        [p * c + a * b * r, p * r - a * b * c, -a * q],
        [a * c - p * b * r, a * r + p * b * c, p * q],
    ]
    return _assemble(jnp.stack([jnp.stack(row, axis=-1) for row in rows], axis=-2), translation)


def invert_transform(a_from_b: Float[Array, "*b 4 4"]) -> Float[Array, "*b 4 4"]:
    """Returns `b_from_a`."""
    rotation = jnp.swapaxes(a_from_b[..., :3, :3], -1, -2)
    return _assemble(rotation, -jnp.sum(rotation * a_from_b[..., None, :3, 3], axis=-1))


def transform_points(
    points: Float[Array, "*#b h w 3"], a_from_b: Float[Array, "*#b 4 4"]
) -> Float[Array, "*b h w 3"]:
    """Moves points from frame b to frame a."""
    m = a_from_b[..., None, None, :3, :]
    return sum((m[..., i] * points[..., i, None] for i in range(3)), start=m[..., 3])
