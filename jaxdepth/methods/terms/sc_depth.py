"""SC-Depth's terms (Bian et al., IJCV 2021). Each mean is over one example, not the batch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxdepth import geometry, losses
from jaxdepth.kernels.depthwise import depthwise
from jaxdepth.kernels.resampling import resize
from jaxdepth.losses.photometric import C1, C2
from jaxdepth.methods.term import Inputs, Term
from jaxdepth.runtime.errors import InputError

_FROM, _INTO = np.array([1, 1, 0, 2]), np.array([0, 2, 1, 1])  # the frames of four ordered pairs
_FEWEST = 100  # pixels in a mean


class Pairs(NamedTuple):
    """Each map lies on the pixels of its pair's first frame."""

    distance: Float[Array, "b 4 h w"]  # in colour
    photometric: Float[Array, "b 4 h w"]
    inconsistency: Float[Array, "b 4 h w"]  # of the two depths
    valid: Bool[Array, "b 4 h w"]


def depth_of(x: Inputs) -> Float[Array, "b h w"]:
    return 1 / resize(x.prediction.inverse_depth, *x.image.shape[1:3])


def _motion(x: Inputs) -> Float[Array, "b 4 4 4"]:
    """SC-Depth's own network sees each pair both ways, so it must learn which way time runs."""
    if x.settings.pose.network != "sc_depth":
        return jnp.concatenate([x.motion, geometry.invert_transform(x.motion)], axis=1)
    seen = x.examples.jittered.astype(x.settings.dtype)
    first, second = (seen[:, n].reshape(-1, *seen.shape[2:]) for n in (_FROM, _INTO))
    return x.networks.pose(first, second, train=True).reshape(-1, 4, 4, 4)


def pairs_of(x: Inputs) -> Pairs:
    pose, (b, h, w, _) = x.settings.pose, x.image.shape
    if pose.method != "network":
        raise InputError("SC-Depth's terms need pose.method=network.")
    seen, network = x.examples.jittered.astype(x.settings.dtype), x.networks.depth
    sources = seen[:, ::2].reshape(2 * b, h, w, 3)
    features = network.encode(
        sources, not x.settings.network.encoder.frozen, jnp.repeat(x.keys(5), 2)
    )
    others = 1 / resize(x.decode(features, sources).inverse_depth, h, w)
    depths = jnp.stack([others[::2], x.shared(depth_of), others[1::2]], axis=1)
    images = (x.batch["frames"] / 255 - 0.45) / 0.225
    synthesis = x.settings.view_synthesis
    automask = (x.step > synthesis.pose_only_steps) & synthesis.automask
    pairs = compare(images, depths, x.batch["camera"], _motion(x), automask)
    return (
        pairs._replace(valid=pairs.valid & x.batch["mask"][:, None]) if "mask" in x.batch else pairs
    )


def compare(
    images: Float[Array, "b 3 h w 3"],
    depths: Float[Array, "b 3 h w"],
    camera: Float[Array, "b 3 3"],
    second_from_first: Float[Array, "b 4 4 4"],
    automask: Bool[Array, ""] | bool = True,
) -> Pairs:
    points = geometry.back_project(depths[:, _FROM], camera[:, None])
    points = geometry.transform_points(points, second_from_first)
    pixels, z = geometry.project(points, camera[:, None]), jnp.maximum(points[..., 2], 1e-3)

    def sampled(maps: Array) -> Array:
        """Zero outside."""
        edges = ((0, 0), (0, 0), (1, 1), (1, 1), (0, 0))
        return geometry.sample_bilinear(jnp.pad(maps, edges)[:, _INTO], pixels + 1)

    first, warped, there = images[:, _FROM], sampled(images), sampled(depths[..., None])[..., 0]
    inconsistency, differences = jnp.abs(z - there) / (z + there), jnp.abs(first - warped)
    distance, unwarped = differences.mean(-1), jnp.abs(first - images[:, _INTO]).mean(-1)
    valid = (jnp.abs(warped).mean(-1) > 1e-3) & (jnp.abs(first).mean(-1) > 1e-3)
    valid &= jnp.where(automask, distance < unwarped, True)
    errors = 0.15 * jnp.minimum(differences, 1) + 0.85 * _dissimilarity(first, warped)
    return Pairs(
        distance, jax.lax.stop_gradient(1 - inconsistency) * errors.mean(-1), inconsistency, valid
    )


def _dissimilarity(
    a: Float[Array, "b n h w c"], b: Float[Array, "b n h w c"]
) -> Float[Array, "b n h w c"]:
    """(1 - SSIM) / 2, over 7 x 7 pixels."""
    stack = jnp.concatenate([a, b, a * b, a * a + b * b], axis=-1).reshape(-1, *a.shape[2:4], 12)
    mirrored = jnp.pad(stack, ((0, 0), (3, 3), (3, 3), (0, 0)), mode="reflect")
    means = depthwise(mirrored, jnp.full((7, 7, 12), 1 / 49))[:, 3:-3, 3:-3]
    mean_a, mean_b, products, squares = jnp.split(means.reshape(*a.shape[:-1], 12), 4, axis=-1)
    product, square = mean_a * mean_b, mean_a**2 + mean_b**2
    above = (2 * product + C1) * (2 * (products - product) + C2)
    return jnp.clip((1 - above / ((square + C1) * (squares - square + C2))) / 2, 0, 1)


def best_mean(values: Float[Array, "b 4 h w"], pairs: Pairs) -> Float[Array, " b"]:
    """Each pixel takes the pair whose colours differ least, though their grids are three."""
    chosen = pairs.valid & (
        jnp.argmin(pairs.distance, axis=1)[:, None] == jnp.arange(4)[:, None, None]
    )
    count = jnp.sum(chosen, axis=(1, 2, 3))
    return jnp.sum(values, (1, 2, 3), where=chosen) / jnp.maximum(count, 1) * (count > _FEWEST)


TERMS = {
    "two_way_photometric": Term(
        lambda x: best_mean(x.shared(pairs_of).photometric, x.shared(pairs_of)), needs=["motion"]
    ),
    "depth_consistency": Term(
        lambda x: best_mean(x.shared(pairs_of).inconsistency, x.shared(pairs_of)),
        needs=["motion"],
        regularises=True,
    ),
    "depth_smoothness": Term(
        lambda x: losses.smoothness_loss(x.shared(depth_of), (x.image - 0.45) / 0.225),
        needs=["image"],
        regularises=True,
    ),
}
