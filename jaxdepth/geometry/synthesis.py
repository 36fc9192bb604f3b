"""View synthesis: drawing the target view with the colours of a source view."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Real

from jaxdepth.geometry.camera import back_project, project
from jaxdepth.geometry.motion import transform_points


def reproject(
    depth: Float[Array, "*#b h w"],
    camera: Float[Array, "*#b 3 3"],
    source_from_target: Float[Array, "*#b 4 4"],
) -> Float[Array, "*b h w 2"]:
    """Return the (column, row) in the source view of the point that each target pixel sees."""
    return project(transform_points(back_project(depth, camera), source_from_target), camera)


def sample_bilinear(
    image: Real[Array, "*b H W c"], pixels: Float[Array, "*b h w 2"]
) -> Float[Array, "*b h w c"]:
    """Interpolate an image at (column, row) positions. Outside it, its border is repeated.

    A uint8 image is read as values in [0, 1], and faster: a pixel's channels share one gather.
    """
    if image.ndim > 3:
        return jax.vmap(sample_bilinear)(image, pixels)
    height, width, channels = image.shape
    flat = jnp.reshape(image, (height * width, channels))
    shifts = 8 * jnp.arange(channels, dtype=jnp.uint32)
    packed = image.dtype == jnp.uint8 and channels <= 4
    if packed:
        flat = jnp.sum(flat.astype(jnp.uint32) << shifts, axis=-1, dtype=jnp.uint32)

    def read(row: Array, column: Array) -> Float[Array, "h w c"]:
        index = jnp.minimum(row, height - 1) * width + jnp.minimum(column, width - 1)
        values = flat.at[index].get(mode="clip", wrap_negative_indices=False)
        if packed:
            values = (values[..., None] >> shifts) & 255
        return values.astype(jnp.float32)

    x = jnp.clip(pixels[..., 0].astype(jnp.float32), 0, width - 1)
    y = jnp.clip(pixels[..., 1].astype(jnp.float32), 0, height - 1)
    left = x.astype(jnp.int32)
    top = y.astype(jnp.int32)
    across = (x - left)[..., None]
    down = (y - top)[..., None]
    upper = read(top, left) * (1 - across) + read(top, left + 1) * across
    lower = read(top + 1, left) * (1 - across) + read(top + 1, left + 1) * across
    value = upper * (1 - down) + lower * down
    return value / 255 if image.dtype == jnp.uint8 else value


def warp(
    source: Real[Array, "*#b h w c"],
    depth: Float[Array, "*#b h w"],
    camera: Float[Array, "*#b 3 3"],
    source_from_target: Float[Array, "*#b 4 4"],
) -> Float[Array, "*b h w c"]:
    """Synthesise the target view from the colours of a source view.

    Args:
        source: the source image, as floats or as uint8.
        depth: the target view's depth.
        camera: the intrinsics of both views.
        source_from_target: the motion between them, in the unit of `depth`.

    Returns:
        The image in float32. That of a uint8 source is in [0, 1].

    Example:
        >>> error = losses.photometric_error(warp(source, depth, camera, motion), target)
    """
    return sample_bilinear(source, reproject(depth, camera, source_from_target))
