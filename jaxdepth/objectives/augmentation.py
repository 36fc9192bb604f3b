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


def _draws(keys: Array) -> Float[Array, "b 6"]:
    return jax.vmap(lambda key: jax.random.uniform(key, (6,)))(keys)


def flip_extras(batch: dict[str, Array], keys: Array, chance: float) -> dict[str, Array]:
    """The batch's tracks and mask, if it has them, mirrored as `augment` mirrors its frames."""
    chosen, last, extras = _draws(keys)[:, :1, None] < chance, batch["frames"].shape[3] - 1, {}
    if (tracks := batch.get("tracks")) is not None:
        columns = jnp.where(chosen, last - tracks[..., 0], tracks[..., 0])
        extras["tracks"] = jnp.stack([columns, tracks[..., 1]], axis=-1)
    if (mask := batch.get("mask")) is not None:
        extras["mask"] = jnp.where(chosen, mask[..., ::-1], mask)
    return extras


def augment(
    frames: UInt8[Array, "b n h w 3"],
    camera: Float[Array, "b 3 3"],
    keys: Array,
    *,
    flip_chance: float,
    jitter_chance: float,
) -> tuple[UInt8[Array, "b n h w 3"], Float[Array, "b n h w 3"], Float[Array, "b 3 3"]]:
    """Returns the frames for the losses, the frames for the networks, and their camera."""
    draws = _draws(keys)
    frames, camera = flip(frames, camera, draws[:, 0] < flip_chance)
    amounts = jnp.where(draws[:, 1:2] < jitter_chance, 2 * draws[:, 2:] - 1, 0)
    return frames, jitter(frames.astype(jnp.float32) / 255, amounts), camera


def augment_pairs(
    images: UInt8[Array, "b h w 3"],
    depths: Float[Array, "b h w"],
    keys: Array,
    *,
    flip: float,
    jitter: float,
    swap: float,
) -> tuple[Float[Array, "b h w 3"], Float[Array, "b h w"]]:
    """The robust-regression paper's changes. Each keyword is a chance.

    Jitter turns hue by up to 0.08, scales saturation by 0.6 to 1.6, adds up to 0.05 of brightness,
    and scales contrast by 0.7 to 1.3. A swap exchanges red and blue.
    """
    draws = jax.vmap(lambda key: jax.random.uniform(key, (7, 1, 1)), out_axes=1)(keys)
    flips, jitters, swaps = draws[0] < flip, draws[1] < jitter, draws[2] < swap
    images = jnp.where(flips[..., None], images[:, :, ::-1], images)
    red, green, blue = plain = [images[..., c].astype(jnp.float32) / 255 for c in range(3)]

    red, green, blue = rgb = _turn_hue(red, green, blue, 0.16 * draws[3] - 0.08)
    # HSV's saturation moves each channel from the largest, until the smallest reaches 0.
    high = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = high - jnp.minimum(jnp.minimum(red, green), blue)
    saturation = jnp.minimum(0.6 + draws[4], high / jnp.maximum(chroma, 1e-6))
    rgb = [high - saturation * (high - c) + 0.1 * draws[5] - 0.05 for c in rgb]
    contrast = 0.7 + 0.6 * draws[6]
    rgb = [contrast * c + (1 - contrast) * jnp.mean(c, (1, 2), keepdims=True) for c in rgb]

    rgb = [jnp.where(jitters, jnp.clip(c, 0, 1), p) for c, p in zip(rgb, plain, strict=True)]
    rgb = [jnp.where(swaps, rgb[2 - c], rgb[c]) for c in range(3)]
    return jnp.stack(rgb, axis=-1), jnp.where(flips, depths[:, :, ::-1], depths)
