"""The two terms of self-supervised depth that every recipe has: L_p and L_e."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt8

from jaxdepth import losses
from jaxdepth.geometry import invert_transform
from jaxdepth.geometry.alignment import align
from jaxdepth.geometry.camera import halve_camera
from jaxdepth.kernels.reprojection import unwarped_errors, warped_errors
from jaxdepth.kernels.resampling import resize
from jaxdepth.models.pose import PoseNetwork


def estimate_motion(
    pose: PoseNetwork, frames: Float[Array, "b 3 h w 3"]
) -> Float[Array, "b 2 4 4"]:
    """`source_from_target` for the previous and the next frame. Pairs are shown in time order."""
    shape = (-1, *frames.shape[2:])
    motion = pose(frames[:, :2].reshape(shape), frames[:, 1:].reshape(shape), train=True)
    motion = motion.reshape(-1, 2, 4, 4)
    return jnp.stack([invert_transform(motion[:, 0]), motion[:, 1]], axis=1)


def _halve(
    frames: UInt8[Array, "b n h w 3"], camera: Float[Array, "b 3 3"]
) -> tuple[UInt8[Array, "b n h//2 w//2 3"], Float[Array, "b 3 3"]]:
    corners = [frames[:, :, i::2, j::2].astype(jnp.int32) for i in (0, 1) for j in (0, 1)]
    return (sum(corners, jnp.int32(2)) // 4).astype(jnp.uint8), halve_camera(camera)


def solve_motion(
    frames: UInt8[Array, "b 3 h w 3"],
    inverse_depth: Float[Array, "b _ _"],
    camera: Float[Array, "b 3 3"],
    downscale: int,
) -> Float[Array, "b 2 4 4"]:
    """What `estimate_motion` learns, found by aligning the frames under the predicted depth."""
    for _ in range(downscale.bit_length() - 1):
        frames, camera = _halve(frames, camera)
    grey = jnp.mean(frames.astype(jnp.float32), axis=-1) / 255
    return jax.vmap(align)(grey, resize(inverse_depth, *grey.shape[2:]), camera)


def photometric_term(
    frames: UInt8[Array, "b 3 h w 3"],
    inverse_depths: Sequence[Float[Array, "b _ _"]],
    camera: Float[Array, "b 3 3"],
    source_from_target: Float[Array, "b 2 4 4"],
    keys: Array,
    *,
    levels: int,
    automask: Array | bool,
    mask: Bool[Array, "b h w"] | None = None,
) -> Float[Array, " b"]:
    """L_p, averaged over the decoder's scales and over `levels` sizes of the images.

    Coarse images have gradients that reach further, which helps while the motion is still wrong.
    """
    values = []
    for level in range(levels):
        if level > 0:
            frames, camera = _halve(frames, camera)
        size = frames.shape[2:4]
        # The noise breaks ties, which would otherwise hold the motion at zero.
        noise = 1e-5 * jax.vmap(lambda key, size=size: jax.random.normal(key, size))(keys)
        unwarped = jnp.where(automask, jnp.min(unwarped_errors(frames), axis=1) + noise, jnp.inf)
        if mask is not None:  # an error below zero always wins, and has no gradient
            unwarped = jnp.where(resize(mask.astype(jnp.float32), *size) == 1, unwarped, -1e-6)
        for inverse_depth in inverse_depths:
            errors = warped_errors(frames, resize(inverse_depth, *size), camera, source_from_target)
            values.append(losses.reprojection_loss(errors, unwarped))
    return jnp.mean(jnp.stack(values), axis=0)


def smoothness_term(
    outputs: Sequence[Float[Array, "b _ _"]], guide: Float[Array, "b h w c"]
) -> Float[Array, " b"]:
    """L_e, times 1e-3 / 2^k for the decoder's k-th output, averaged over its outputs."""
    values = []
    for k, output in enumerate(outputs):
        guide = resize(guide, *output.shape[1:])
        values.append(1e-3 / 2**k * losses.smoothness_loss(output, guide))
    return jnp.mean(jnp.stack(values), axis=0)
