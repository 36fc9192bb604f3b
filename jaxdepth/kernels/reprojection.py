"""The photometric error of a triplet's two sources against its target, the middle frame."""

import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8

from jaxdepth.geometry import warp
from jaxdepth.losses import photometric_error


def unwarped_errors(frames: UInt8[Array, "b 3 h w 3"]) -> Float[Array, "b 2 h w"]:
    """The error of each source as it is."""
    images = frames.astype(jnp.float32) / 255
    return photometric_error(images[:, ::2], images[:, 1:2])


def warped_errors(
    frames: UInt8[Array, "b 3 h w 3"],
    inverse_depth: Float[Array, "b h w"],
    camera: Float[Array, "b 3 3"],
    source_from_target: Float[Array, "b 2 4 4"],
) -> Float[Array, "b 2 h w"]:
    """The error of each source once it is warped into the target view."""
    warped = warp(frames[:, ::2], 1 / inverse_depth[:, None], camera[:, None], source_from_target)
    return photometric_error(warped, frames[:, 1:2].astype(jnp.float32) / 255)
