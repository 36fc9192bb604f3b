"""A random zoom and crop, of an example's images and of everything that lies on their pixels."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdepth.runtime.errors import InputError

_FIXED = ("tracks", "known", "flow_depth", "camera_height", "features_0")


def zoom(batch: dict[str, Array], keys: Array, most: float) -> dict[str, Array]:
    """Frames change their camera, by axis. A lone image keeps it, so its scene comes nearer."""
    if fixed := [name for name in _FIXED if name in batch]:
        raise InputError(f"augment.zoom cannot move the examples' {fixed[0]}. Set it to 0.")
    return batch | jax.vmap(lambda example, key: _zoom(example, key, most))(batch, keys)


def _zoom(example: dict[str, Array], key: Array, most: float) -> dict[str, Array]:
    draws, has_camera = jax.random.uniform(key, (2, 2)), "frames" in example
    factors = 1 + most * (draws[0] if has_camera else jnp.repeat(draws[0, 0], 2))
    corner, nearer = draws[1] * (1 - 1 / factors), 1 if has_camera else factors[0]

    def positions(size: int, axis: int) -> Float[Array, " size"]:
        centres = (jnp.arange(size) + 0.5) / factors[axis] + corner[axis] * size - 0.5
        return jnp.clip(centres, 0, size - 1)

    def blended(x: Float[Array, "*n h w c"]) -> Float[Array, "*n h w c"]:
        rows, columns = (
            jnp.maximum(1 - jnp.abs(positions(size, axis)[:, None] - jnp.arange(size)), 0)
            for axis, size in enumerate(x.shape[-3:-1])
        )
        y = jnp.einsum("ih,jw,...hwc->...ijc", rows, columns, x.astype(jnp.float32))
        return (jnp.round(y) if x.dtype == jnp.uint8 else y).astype(x.dtype)

    def sampled(x: Array) -> Array:
        rows, columns = (
            jnp.round(positions(n, axis)).astype(int) for axis, n in enumerate(x.shape)
        )
        return x[rows][:, columns]

    changes = {
        **dict.fromkeys(("image", "frames", "teacher_image", "teacher_features"), blended),
        "mask": sampled,
        "depth": lambda x: sampled(x) / nearer,
        "teacher_inverse_depth": lambda x: blended(x[..., None])[..., 0] * nearer,
    }
    zoomed = {name: change(example[name]) for name, change in changes.items() if name in example}
    if has_camera:
        camera, size = example["camera"], jnp.array(example["frames"].shape[1:3])
        centre = (camera[:2, 2] + 0.5 - (corner * size)[::-1]) * factors[::-1] - 0.5
        zoomed["camera"] = camera.at[:2].multiply(factors[::-1, None]).at[:2, 2].set(centre)
    return zoomed
