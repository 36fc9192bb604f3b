"""The camera's motion from tracked corners, and how well the predicted depth explains them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdepth.geometry import sample_bilinear
from jaxdepth.geometry.pnp import carry, rays_of, solve_pnp
from jaxdepth.kernels.resampling import resize

_NOISE = 1 / 350  # of a track, as a fraction of the square root of the image's area


class TrackFit(NamedTuple):
    """A batch's tracks, as its depth explains them. An axis of 2 is the two neighbours."""

    motion: Float[Array, "b 2 4 4"]  # source_from_target
    error: Float[Array, " b"]  # the mean of log(1 + (reprojection error / noise)²)
    seen: Bool[Array, "b 2 n"]  # in both the target and that neighbour
    pixels: Float[Array, "b 3 n 2"]  # the tracks, with 0 for NaN
    inverse_depth: Float[Array, "b n"]  # at the target's points
    depth_ratio: Float[Array, "b 2 n"]  # a point's depth in a neighbour, over that in the target


def fit_tracks(
    tracks: Float[Array, "b 3 n 2"],
    inverse_depth: Float[Array, "b _ _"],
    camera: Float[Array, "b 3 3"],
    size: tuple[int, ...],
) -> TrackFit:
    """Solve the motion to each neighbour that best carries the target's points onto its own."""
    is_tracked = ~jnp.isnan(tracks[..., 0])
    seen = is_tracked[:, ::2] & is_tracked[:, 1:2]
    pixels = jnp.nan_to_num(tracks)
    at_points = sample_at(inverse_depth, pixels[:, 1], size)
    rays = jax.vmap(rays_of)(pixels, camera)
    noise = _NOISE * jnp.sqrt(size[0] * size[1] / (camera[:, 0, 0] * camera[:, 1, 1]))

    for_neighbours = jax.vmap(_fit_pair, (None, None, 0, 0, None))
    motion, costs, ratio = jax.vmap(for_neighbours)(
        rays[:, 1], at_points, rays[:, ::2], seen, noise
    )
    error = jnp.sum(costs, (1, 2), where=seen) / jnp.maximum(jnp.sum(seen, (1, 2)), 1)
    return TrackFit(motion, error, seen, pixels, at_points, ratio)


def _fit_pair(
    target_rays: Float[Array, "n 2"],
    inverse_depth: Float[Array, " n"],
    source_rays: Float[Array, "n 2"],
    seen: Bool[Array, " n"],
    noise: Float[Array, ""],
) -> tuple[Float[Array, "4 4"], Float[Array, " n"], Float[Array, " n"]]:
    """Return the motion between two frames, each point's cost, and its ratio of depths."""
    motion = solve_pnp(target_rays, inverse_depth, source_rays, seen, noise)
    landed, ratio = carry(target_rays, inverse_depth, motion)
    costs = jnp.log1p(jnp.sum((landed - source_rays) ** 2, axis=-1) / noise**2)
    return motion, costs, ratio


def sample_at(
    values: Float[Array, "b _ _"], pixels: Float[Array, "b n 2"], size: tuple[int, ...]
) -> Float[Array, "b n"]:
    """Read a map of any size at the pixels of an image of `size`."""
    return sample_bilinear(resize(values, *size)[..., None], pixels[:, None])[:, 0, :, 0]
