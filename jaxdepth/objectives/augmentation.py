"""Random flips and colour changes, on the device, with one key for each example."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt8

from jaxdepth.geometry import flip_camera


def flip(
    frames: UInt8[Array, "b n h w 3"], camera: Float[Array, "b 3 3"], chosen: Bool[Array, " b"]
) -> tuple[UInt8[Array, "b n h w 3"], Float[Array, "b 3 3"]]:
    """Mirrors the chosen examples and their cameras."""
    return (
        jnp.where(chosen[:, None, None, None, None], frames[..., ::-1, :], frames),
        jnp.where(chosen[:, None, None], flip_camera(camera, frames.shape[-2]), camera),
    )


def _grey(red: Array, green: Array, blue: Array) -> Array:
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _turn_hue(red: Array, green: Array, blue: Array, turns: Array) -> list[Array]:
    """Adds to the hue of HSV, which keeps each pixel's largest and smallest channel."""
    high = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = high - jnp.minimum(jnp.minimum(red, green), blue)
    # Hue in sixths of a turn, times the chroma: grey pixels then need no division.
    hue = 6 * turns * chroma + jnp.where(
        high == red,
        green - blue,
        jnp.where(high == green, 2 * chroma + blue - red, 4 * chroma + red - green),
    )

    def channel(centre: int) -> Array:
        away = jnp.abs(hue - centre * chroma)
        return high - jnp.clip(jnp.minimum(away, jnp.abs(6 * chroma - away)) - chroma, 0, chroma)

    return [channel(0), channel(2), channel(4)]


def jitter(
    frames: Float[Array, "b n h w 3"], amounts: Float[Array, "b 4"]
) -> Float[Array, "b n h w 3"]:
    """Changes brightness, contrast, saturation and hue, in that order.

    `amounts` in [-1, 1] give factors in [0.8, 1.2] and up to 0.1 turns of hue.
    """
    brightness, contrast, saturation, hue = amounts.T[..., None, None, None]

    def blend(channels: list[Array], base: Array | float, amount: Array) -> list[Array]:
        return [jnp.clip(c + 0.2 * amount * (c - base), 0, 1) for c in channels]

    rgb = blend([frames[..., c] for c in range(3)], 0.0, brightness)
    rgb = blend(rgb, jnp.mean(_grey(*rgb), axis=(-2, -1), keepdims=True), contrast)
    red, green, blue = blend(rgb, _grey(*rgb), saturation)
    return jnp.stack(_turn_hue(red, green, blue, 0.1 * hue), axis=-1)


def augment(
    frames: UInt8[Array, "b n h w 3"],
    camera: Float[Array, "b 3 3"],
    keys: Array,
    *,
    flip_chance: float,
    jitter_chance: float,
) -> tuple[UInt8[Array, "b n h w 3"], Float[Array, "b n h w 3"], Float[Array, "b 3 3"]]:
    """Returns the frames for the losses, the frames for the networks, and their camera."""
    draws = jax.vmap(lambda key: jax.random.uniform(key, (6,)))(keys)
    frames, camera = flip(frames, camera, draws[:, 0] < flip_chance)
    amounts = jnp.where(draws[:, 1:2] < jitter_chance, 2 * draws[:, 2:] - 1, 0)
    return frames, jitter(frames.astype(jnp.float32) / 255, amounts), camera
