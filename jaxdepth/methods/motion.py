"""The camera's motion between frames: from a network, by alignment, or from tracked corners."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt8

from jaxdepth.geometry import invert_transform, sample_bilinear
from jaxdepth.geometry.alignment import align
from jaxdepth.geometry.camera import halve_camera
from jaxdepth.geometry.pnp import carry, rays_of, solve_pnp
from jaxdepth.kernels.resampling import resize
from jaxdepth.models.auxiliary.pose import PoseNetwork
from jaxdepth.models.packnet import PackNetPose

_NOISE = 1 / 350  # of a track, as a share of the root of the image's area


class TrackFit(NamedTuple):
    """A batch's tracks, as its depth explains them. An axis of 2 is the sources."""

    motion: Float[Array, "b 2 4 4"]  # source_from_target
    error: Float[Array, " b"]  # the mean of log(1 + miss²)
    seen: Bool[Array, "b 2 n"]
    pixels: Float[Array, "b 3 n 2"]  # the tracks, with 0 for NaN
    inverse_depth: Float[Array, "b n"]  # at the target's points
    ratio: Float[Array, "b 2 n"]  # a point's depth in a source, over its depth in the target


def estimate_motion(
    pose: PoseNetwork | PackNetPose, frames: Float[Array, "b 3 h w 3"]
) -> Float[Array, "b 2 4 4"]:
    """`source_from_target` for the previous and the next frame. Pairs are shown in time order."""
    if isinstance(pose, PackNetPose):
        return pose(frames)
    shape = (-1, *frames.shape[2:])
    motion = pose(frames[:, :2].reshape(shape), frames[:, 1:].reshape(shape), train=True)
    motion = motion.reshape(-1, 2, 4, 4)
    return jnp.stack([invert_transform(motion[:, 0]), motion[:, 1]], axis=1)


def halve(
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
        frames, camera = halve(frames, camera)
    grey = jnp.mean(frames.astype(jnp.float32), axis=-1) / 255
    return jax.vmap(align)(grey, resize(inverse_depth, *grey.shape[2:]), camera)


def sample(
    values: Float[Array, "b _ _"], pixels: Float[Array, "b n 2"], size: tuple[int, ...]
) -> Float[Array, "b n"]:
    """A map of any size, at the pixels of an image of `size`."""
    return sample_bilinear(resize(values, *size)[..., None], pixels[:, None])[:, 0, :, 0]


def fit_tracks(
    tracks: Float[Array, "b 3 n 2"],
    inverse_depth: Float[Array, "b _ _"],
    camera: Float[Array, "b 3 3"],
    size: tuple[int, ...],
) -> TrackFit:
    seen, pixels = ~jnp.isnan(tracks[:, ::2, :, 0] + tracks[:, 1:2, :, 0]), jnp.nan_to_num(tracks)
    at_points = sample(inverse_depth, pixels[:, 1], size)
    rays = jax.vmap(rays_of)(pixels, camera)
    noise = _NOISE * jnp.sqrt(size[0] * size[1] / (camera[:, 0, 0] * camera[:, 1, 1]))

    def explain(rays: Array, near: Array, ends: Array, seen: Array, noise: Array) -> list[Array]:
        motion = solve_pnp(rays, near, ends, seen, noise)
        landed, ratio = carry(rays, near, motion)
        return [motion, jnp.log1p(jnp.sum((landed - ends) ** 2, axis=-1) / noise**2), ratio]

    motion, costs, ratio = jax.vmap(jax.vmap(explain, (None, None, 0, 0, None)))(
        rays[:, 1], at_points, rays[:, ::2], seen, noise
    )
    error = jnp.sum(costs, (1, 2), where=seen) / jnp.maximum(jnp.sum(seen, (1, 2)), 1)
    return TrackFit(motion, error, seen, pixels, at_points, ratio)
