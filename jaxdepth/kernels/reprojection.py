"""The photometric error of a triplet's two sources against its target, the middle frame."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, UInt8, UInt32

from jaxdepth.geometry import warp
from jaxdepth.kernels import dispatch, native
from jaxdepth.kernels import fused_reprojection as fused
from jaxdepth.losses import photometric_error

BAND = 16  # kBand in reprojection.cc


def unwarped_errors(frames: UInt8[Array, "b 3 h w 3"]) -> Float[Array, "b 2 h w"]:
    """Return the error of each source without any warp."""
    if dispatch.native():
        still = jnp.broadcast_to(jnp.eye(3, 4), (len(frames), 2, 3, 4))
        return _native_errors(_pack(frames), jnp.ones(frames[:, 0, ..., 0].shape), still)
    if dispatch.accelerator():
        return fused.errors(fused.still(_pack(frames[:, ::2])), _target(frames))
    images = frames.astype(jnp.float32) / 255
    return photometric_error(images[:, ::2], images[:, 1:2])


def warped_errors(
    frames: UInt8[Array, "b 3 h w 3"],
    inverse_depth: Float[Array, "b h w"],
    camera: Float[Array, "b 3 3"],
    source_from_target: Float[Array, "b 2 4 4"],
) -> Float[Array, "b 2 h w"]:
    """Return the error of each source once it is warped into the target view."""
    if dispatch.native():
        return _native_errors(_pack(frames), inverse_depth, _projection(camera, source_from_target))
    if dispatch.accelerator():
        with jax.default_matmul_precision("highest"):
            projection = _projection(camera, source_from_target)
        warped = fused.warp(_pack(frames[:, ::2]), inverse_depth, projection)
        return fused.errors(warped, _target(frames))
    warped = warp(frames[:, ::2], 1 / inverse_depth[:, None], camera[:, None], source_from_target)
    return photometric_error(warped, frames[:, 1:2].astype(jnp.float32) / 255)


def _target(frames: UInt8[Array, "b 3 h w 3"]) -> UInt8[Array, "b 2 3 h w"]:
    return fused.target_planes(jnp.repeat(_pack(frames[:, 1:2]), 2, axis=1))


def _pack(frames: UInt8[Array, "b n h w 3"]) -> UInt32[Array, "b n h w"]:
    """Pack each pixel's three colours into one integer."""
    red, green, blue = (frames[..., c].astype(jnp.uint32) for c in range(3))
    return red | (green << 8) | (blue << 16)


def _projection(
    camera: Float[Array, "b 3 3"], source_from_target: Float[Array, "b 2 4 4"]
) -> Float[Array, "b 2 3 4"]:
    """Return [K R K^-1 | K t], which takes (column, row, 1, inverse depth) to a source's pixel."""
    camera = jnp.triu(camera).at[:, 2, 2].set(1)  # like `geometry`, ignore the fixed entries
    # The columns of a matrix's inverse are cross products of its rows, over the determinant.
    adjugate = jnp.cross(jnp.roll(camera, -1, axis=1), jnp.roll(camera, -2, axis=1)).swapaxes(1, 2)
    inverse = adjugate / (camera[:, :1, :1] * camera[:, 1:2, 1:2])
    moved = camera[:, None] @ source_from_target[:, :, :3]
    return jnp.concatenate([moved[..., :3] @ inverse[:, None], moved[..., 3:]], axis=-1)


@jax.custom_vjp
def _native_errors(frames: Array, inverse_depth: Array, projection: Array) -> Array:
    result = jax.ShapeDtypeStruct((len(frames), 2, *frames.shape[2:]), jnp.float32)
    return native.call("reproject", result, frames, inverse_depth, projection)


def _errors_backward(saved: Any, d_errors: Array) -> tuple[None, Array, Array]:
    batch, _, height, _ = d_errors.shape
    sums = jax.ShapeDtypeStruct((batch, -(-height // BAND), 2, 3, 4), jnp.float32)
    d_depth, d_projection = native.call("reproject_gradient", (saved[1], sums), *saved, d_errors)
    return None, d_depth, d_projection.sum(1)


_native_errors.defvjp(lambda *arguments: (_native_errors(*arguments), arguments), _errors_backward)
