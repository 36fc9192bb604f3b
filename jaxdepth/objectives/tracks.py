"""Motion from tracked corners, and the term that makes depth explain where they went."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdepth.geometry import sample_bilinear
from jaxdepth.geometry.resection import carry, rays_of, resect
from jaxdepth.kernels.resampling import resize

_NOISE = 1 / 350  # of a track, as a share of the root of the image's area


class Fit(NamedTuple):
    """A batch's tracks, as its depth explains them. An axis of 2 is the sources."""

    motion: Float[Array, "b 2 4 4"]  # source_from_target
    term: Float[Array, " b"]
    seen: Bool[Array, "b 2 n"]
    pixels: Float[Array, "b 3 n 2"]  # the tracks, with 0 for NaN
    inverse_depth: Float[Array, "b n"]  # at the target's points
    ratio: Float[Array, "b 2 n"]  # a point's depth in a source, over its depth in the target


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
) -> Fit:
    seen, pixels = ~jnp.isnan(tracks[:, ::2, :, 0] + tracks[:, 1:2, :, 0]), jnp.nan_to_num(tracks)
    at_points = sample(inverse_depth, pixels[:, 1], size)
    rays = jax.vmap(rays_of)(pixels, camera)
    noise = _NOISE * jnp.sqrt(size[0] * size[1] / (camera[:, 0, 0] * camera[:, 1, 1]))

    def explain(rays: Array, near: Array, ends: Array, seen: Array, noise: Array) -> list[Array]:
        motion = resect(rays, near, ends, seen, noise)
        landed, ratio = carry(rays, near, motion)
        return [motion, jnp.log1p(jnp.sum((landed - ends) ** 2, axis=-1) / noise**2), ratio]

    motion, costs, ratio = jax.vmap(jax.vmap(explain, (None, None, 0, 0, None)))(
        rays[:, 1], at_points, rays[:, ::2], seen, noise
    )
    term = jnp.sum(costs, (1, 2), where=seen) / jnp.maximum(jnp.sum(seen, (1, 2)), 1)
    return Fit(motion, term, seen, pixels, at_points, ratio)
