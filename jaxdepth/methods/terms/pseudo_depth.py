"""SC-Depth V3's terms (Sun et al., TPAMI 2023), on the depth of `teacher.model`.

Their authors draw as many pairs as the image has edges. A compiled step draws a fixed number.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxdepth.geometry import back_project
from jaxdepth.kernels.resampling import resize
from jaxdepth.methods.term import Inputs, Term
from jaxdepth.methods.terms.sc_depth import depth_of, pairs_of
from jaxdepth.runtime.errors import InputError

_RATIO = 1.15  # of two pseudo-depths, past which their order is believed
_ANCHORS = 0.02  # of the pixels, in each of the two edge maps


def _pseudo_depth(x: Inputs) -> Float[Array, "b h w"]:
    if x.settings.teacher_model and x.settings.teacher_model.kind == "affine":
        raise InputError(
            "Pseudo-depth must be depth up to a scale, and this teacher.model has an unknown shift "
            "too. Give a metric one."
        )
    return jax.lax.stop_gradient(1 / resize(x.teacher_inverse_depth, *x.image.shape[1:3]))


def _sobel(x: Float[Array, "b h w c"]) -> tuple[Float[Array, "b h w c"], Float[Array, "b h w c"]]:
    p = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), mode="edge")
    rows, columns = (
        p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:],
        p[:, :, :-2] + 2 * p[:, :, 1:-1] + p[:, :, 2:],
    )
    return (rows[:, :, 2:] - rows[:, :, :-2]) / 8, (columns[:, 2:] - columns[:, :-2]) / 8


def normals(depth: Float[Array, "b h w"], camera: Float[Array, "b 3 3"]) -> Float[Array, "b h w 3"]:
    scale = jax.lax.stop_gradient(camera[:, :1, :1] / depth)[..., None]  # so that no unit matters
    across, down = _sobel(back_project(depth, camera))
    crossed = jnp.cross(across * scale, down * scale)
    return crossed * jax.lax.rsqrt(jnp.sum(crossed**2, axis=-1, keepdims=True) + 1e-8)


def _normals(x: Inputs) -> list[Float[Array, "b h w 3"]]:
    return [normals(x.shared(each), x.batch["camera"]) for each in (depth_of, _pseudo_depth)]


def normal_matching(x: Inputs) -> Float[Array, " b"]:
    return jnp.mean(jnp.abs(jnp.subtract(*x.shared(_normals))), axis=(1, 2, 3))


def depth_ranking(x: Inputs) -> Float[Array, " b"]:
    pairs = jax.lax.stop_gradient(x.shared(pairs_of))
    moving = jnp.mean((pairs.valid * pairs.inconsistency)[:, :2], axis=1)
    return jax.vmap(ranking)(x.shared(depth_of), x.shared(_pseudo_depth), moving, x.keys(6))


def ranking(
    depth: Float[Array, "h w"], pseudo: Float[Array, "h w"], moving: Float[Array, "h w"], key: Array
) -> Float[Array, ""]:
    """The least consistent fifth of the pixels against the others, and pixels in nearby rows."""
    keys, order, fifth = jax.random.split(key), jnp.argsort(-moving.ravel()), depth.size // 5
    partners = order[jax.random.randint(keys[0], (fifth,), fifth, depth.size)]
    # One pixel of each ten, twice, pairs two random tenths in raster order.
    near = 10 * jnp.arange(depth.size // 10) + jax.random.randint(
        keys[1], (2, depth.size // 10), 0, 10
    )
    near = near.at[1].set(
        jnp.roll(near[1], jax.random.randint(keys[0], (), 1, depth.shape[1] // 2))
    )
    a, b = jnp.append(order[:fifth], near[0]), jnp.append(partners, near[1])
    ratio = pseudo.ravel()[a] / pseudo.ravel()[b]
    sign = (ratio > _RATIO).astype(jnp.float32) - (ratio < 1 / _RATIO)
    costs = jax.nn.softplus(-sign * (depth.ravel()[a] - depth.ravel()[b]))
    return jnp.sum(costs, where=sign != 0) / jnp.maximum(jnp.count_nonzero(sign), 1)


def normal_ranking(x: Inputs) -> Float[Array, " b"]:
    """The angle between normals on both sides of edges that are not edges in depth."""
    ours, theirs = x.shared(_normals)
    steps = jnp.hypot(*_sobel(x.shared(_pseudo_depth)[..., None]))[..., 0]
    steps = jax.lax.reduce_window(steps, -jnp.inf, jax.lax.max, (1, 3, 3), (1, 1, 1), "SAME")
    smooth = steps < 0.1 * jnp.max(steps, axis=(1, 2), keepdims=True)
    inner = np.pad(np.ones(np.subtract(smooth.shape[1:], 10), bool), 5)
    in_colour = [each[..., 0] for each in _sobel(x.image[..., :1])]
    in_normals = [jnp.abs(each).mean(-1) * inner for each in _sobel(theirs)]
    total = count = jnp.zeros(len(ours))
    for number, (across, down) in enumerate((in_colour, in_normals), 7):
        places, found = jax.vmap(_across_edges)(across, down, smooth, x.keys(number))

        def cosines(normal: Array, places: Array = places) -> Array:
            four = jax.vmap(lambda each, at: each.reshape(-1, 3)[at])(normal, places)
            return jnp.abs(jnp.sum(four[:, :-1] * four[:, 1:], axis=-1))

        total += found * jnp.mean(jnp.abs(cosines(ours) - cosines(theirs)), axis=(1, 2))
        count += found
    return total / jnp.maximum(count, 1)


def _across_edges(
    across: Float[Array, "h w"], down: Float[Array, "h w"], allowed: Bool[Array, "h w"], key: Array
) -> tuple[Int[Array, "4 n"], Int[Array, ""]]:
    """Four pixels on a line through each of some edge pixels, and the number of edge pixels."""
    (height, width), strength, keys = (
        across.shape,
        jnp.hypot(across, down) * allowed,
        jax.random.split(key),
    )
    edges, count = (
        ((strength >= 0.1 * strength.max()) & (strength > 0)).ravel(),
        int(_ANCHORS * across.size),
    )
    ranks = jax.random.randint(keys[0], (count,), 0, edges.sum())
    anchors = jnp.minimum(jnp.searchsorted(jnp.cumsum(edges), ranks, side="right"), across.size - 1)
    offsets = jax.random.randint(keys[1], (4, count), 3, 20) * np.array([-1, -1, 1, 1])[:, None]
    angle = jnp.arctan2(down, across).ravel()[anchors]
    rows = jnp.clip(anchors // width + jnp.round(offsets * jnp.abs(jnp.sin(angle))), 0, height - 1)
    columns = jnp.clip(anchors % width + jnp.round(offsets * jnp.abs(jnp.cos(angle))), 0, width - 1)
    return rows.astype(int) * width + columns.astype(int), edges.sum()


_NEEDS = ["motion", "teacher_depth"]
TERMS = {
    each.__name__: Term(each, _NEEDS) for each in (normal_matching, depth_ranking, normal_ranking)
}
