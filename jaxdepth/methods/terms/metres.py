"""The `video` recipe's terms: tracked corners, and the scale (docs/video.md).

View synthesis gives relative depth, as inverse depth of mean one. Whatever the user knows about
true distances says how many metres that unit is, and the prediction's scale learns to say the same.
With a decoder that predicts the scale apart, a wrong distance cannot bend relative depth.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdepth.geometry.camera import pixel_rays
from jaxdepth.kernels.resampling import resize
from jaxdepth.losses.smoothness import unit_mean
from jaxdepth.methods.motion import TrackFit, sample
from jaxdepth.methods.term import Inputs, Term
from jaxdepth.models.decoders.prediction import Prediction
from jaxdepth.models.decoders.scale_head import GROUND_ROWS

DISTANCES = ("camera_height", "travel", "stereo_depth", "known")  # the fields that tell metres
_OFF_PLANE = 0.03  # in inverse depth, as a share
_LEVEL = 0.5  # the cosine of the most that the camera may tilt: 60 degrees
_STEADY = 3.0  # how much more it counts that neighbouring frames agree on the scale


def camera_height(
    inverse_depth: Float[Array, "h w"], camera: Float[Array, "3 3"], mask: Bool[Array, "h w"]
) -> tuple[Float[Array, ""], Bool[Array, ""]]:
    """The distance to the plane at the bottom of the view, and whether it looks like ground."""
    height, width = inverse_depth.shape
    mask &= jnp.abs(jnp.arange(width) / width - 0.5) < 0.25
    below = jnp.cumsum(mask[::-1], axis=0)[::-1]
    region = (mask & (below <= GROUND_ROWS * jnp.sum(mask, axis=0))).ravel()
    # On a plane, inverse depth is the ray times the plane's normal, over its distance.
    rays = jnp.stack([*pixel_rays(camera, height, width), jnp.ones((height, width))], axis=-1)
    rows = (rays / inverse_depth[..., None]).reshape(-1, 3)
    weight = region.astype(jnp.float32)
    with jax.default_matmul_precision("highest"):
        for _ in range(6):
            plane = jnp.linalg.solve((rows.T * weight) @ rows + 1e-4 * jnp.eye(3), weight @ rows)
            weight = region / (1 + ((rows @ plane - 1) / _OFF_PLANE) ** 2)
    length = jnp.linalg.norm(plane) + 1e-9
    return 1 / length, (plane[1] > _LEVEL * length) & (jnp.sum(weight) > 0.5 * jnp.sum(region))


def log_scales(prediction: Prediction) -> Float[Array, "2 b"]:
    """The level alone, and the corrected level. The correction learns only what the level leaves.

    Trained as one sum, the correction carries most of the scale, and fails on new roads.
    """
    if prediction.log_scale is None:
        scale = -jnp.log(jnp.mean(prediction.inverse_depths[0], axis=(1, 2)))
        return jnp.stack([jax.lax.stop_gradient(scale), scale])
    level, correction = prediction.log_scale.T
    return jnp.stack([level, jax.lax.stop_gradient(level) + correction])


def metres(x: Inputs) -> Float[Array, " b"]:
    """The corrected scale's error, summed over the distances that the examples have."""
    relative, fit = jax.lax.stop_gradient((x.inverse_depths[0], x.track_fit))
    log_scale = log_scales(x.prediction)
    total = scale_errors(log_scale, relative, x.batch, fit)
    if "known" in x.batch:
        total += _known_errors(x, log_scale, fit)
    return total[1] + total[0] - jax.lax.stop_gradient(total[0])  # the level adds only its gradient


def scale_errors(
    log_scale: Float[Array, "2 b"],
    relative: Float[Array, "b _ _"],
    batch: dict[str, Array],
    fit: TrackFit,
) -> Float[Array, "2 b"]:
    """Against the distances that every example has of its own."""
    size, total = batch["frames"].shape[2:4], jnp.zeros_like(log_scale)
    if "camera_height" in batch:
        mask = batch.get("mask", jnp.ones((len(relative), *size), bool))
        found, valid = jax.vmap(camera_height)(resize(relative, *size), batch["camera"], mask)
        total += _miss(log_scale, jnp.log(batch["camera_height"] / found), valid)
    if "travel" in batch:
        solved = jnp.linalg.norm(fit.motion[..., :3, 3], axis=-1).sum(1)
        travel = batch["travel"].sum(1)
        total += _miss(log_scale, jnp.log(travel / solved), (travel > 0) & (solved > 1e-4))
    if "stereo_depth" in batch:
        depth = batch["stereo_depth"]
        total += _miss(log_scale, *_median(jnp.log(depth * fit.inverse_depth), depth > 0))
    return total


def _known_errors(x: Inputs, log_scale: Float[Array, "2 b"], fit: TrackFit) -> Float[Array, "2 b"]:
    """A few frames have known depths, and their scale must spread to all the others.

    So each example shows the network one more image: a known frame, or its own next frame, which
    must agree with the target on the depth of the points that both see.
    """
    batch, network, known = x.batch, x.networks.depth, x.batch["known"]
    anchored = jax.vmap(lambda key: jax.random.uniform(key) < 0.3)(x.keys(3))
    image = jnp.where(anchored[:, None, None, None], batch["known_image"], batch["frames"][:, 2])
    image, size = (image / 255).astype(x.settings.dtype), image.shape[1:3]
    prediction = x.decode(network.encoder(image), image)
    relative = unit_mean(jax.lax.stop_gradient(prediction.inverse_depths[0]))
    other = log_scales(prediction)
    given = jnp.median(jnp.log(known[..., 2] * sample(relative, known[..., :2], size)), axis=1)
    carried = fit.ratio[:, 1] / fit.inverse_depth * sample(relative, fit.pixels[:, 2], size)
    change, valid = _median(jnp.log(carried), fit.seen[:, 1])
    steady = _miss(other - log_scale, change, valid & ~anchored)
    return _miss(other, given, anchored) + _STEADY * steady


def _median(
    values: Float[Array, "b n"], valid: Bool[Array, "b n"]
) -> tuple[Float[Array, " b"], Bool[Array, " b"]]:
    return jnp.nanmedian(jnp.where(valid, values, jnp.nan), axis=1), jnp.sum(valid, axis=1) >= 8


def _miss(
    value: Float[Array, "2 b"], wanted: Float[Array, " b"], valid: Bool[Array, " b"]
) -> Float[Array, "2 b"]:
    """Like an absolute error, so that a table taken for the floor is outvoted."""
    return valid * (jnp.sqrt((value - jnp.where(valid, wanted, 0)) ** 2 + 0.05**2) - 0.05)


TERMS = {
    "tracks": Term(lambda x: x.track_fit.error, needs=["motion", "tracks"]),
    "metres": Term(metres, needs=["motion", "tracks"], needs_one_of=DISTANCES),
}
