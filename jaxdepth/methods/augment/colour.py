"""Colour changes. They work on the three channels as separate arrays, which XLA fuses well."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Channels = list[Array]  # red, green and blue


def jitter_frames(
    frames: Float[Array, "b n h w 3"], amounts: Float[Array, "b 4"]
) -> Float[Array, "b n h w 3"]:
    """Change brightness, contrast, saturation and hue in that order, as Monodepth2 does.

    `amounts` in [-1, 1] give factors in [0.8, 1.2], and up to 0.1 turns of hue.
    """
    brightness, contrast, saturation, hue = amounts.T[..., None, None, None]

    def move_from(base: Array | float, channels: Channels, amount: Array) -> Channels:
        return [jnp.clip(channel + 0.2 * amount * (channel - base), 0, 1) for channel in channels]

    rgb = move_from(0.0, _channels(frames), brightness)
    rgb = move_from(jnp.mean(_grey(rgb), axis=(-2, -1), keepdims=True), rgb, contrast)
    rgb = move_from(_grey(rgb), rgb, saturation)
    return jnp.stack(_turn_hue(rgb, 0.1 * hue), axis=-1)


def jitter_images(
    images: Float[Array, "b h w 3"],
    amounts: Float[Array, "b 4"],
    jittered: Bool[Array, " b"],
    swapped: Bool[Array, " b"],
) -> Float[Array, "b h w 3"]:
    """Make the robust-regression paper's changes to the `jittered` and the `swapped` images.

    `amounts` in [0, 1] turn hue by up to 0.08, scale saturation by 0.6 to 1.6, add up to 0.05 of
    brightness, and scale contrast by 0.7 to 1.3. A swap exchanges red and blue.
    """
    hue, saturation, brightness, contrast = amounts.T[..., None, None]
    original = _channels(images)
    rgb = _turn_hue(original, 0.16 * hue - 0.08)

    # HSV's saturation moves each channel away from the largest, until the smallest reaches 0.
    largest, chroma = _largest_and_chroma(rgb)
    saturation = jnp.minimum(0.6 + saturation, largest / jnp.maximum(chroma, 1e-6))
    rgb = [largest - saturation * (largest - channel) + 0.1 * brightness - 0.05 for channel in rgb]

    contrast = 0.7 + 0.6 * contrast
    result = []
    for channel, unchanged in zip(rgb, original, strict=True):
        mean = jnp.mean(channel, (1, 2), keepdims=True)
        changed = jnp.clip(contrast * channel + (1 - contrast) * mean, 0, 1)
        result.append(jnp.where(jittered[:, None, None], changed, unchanged))
    result = [jnp.where(swapped[:, None, None], result[2 - n], result[n]) for n in range(3)]
    return jnp.stack(result, axis=-1)


def _channels(images: Float[Array, "*n 3"]) -> Channels:
    return [images[..., channel] for channel in range(3)]


def _grey(rgb: Channels) -> Array:
    red, green, blue = rgb
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _largest_and_chroma(rgb: Channels) -> tuple[Array, Array]:
    red, green, blue = rgb
    largest = jnp.maximum(jnp.maximum(red, green), blue)
    smallest = jnp.minimum(jnp.minimum(red, green), blue)
    return largest, largest - smallest


def _turn_hue(rgb: Channels, turns: Array) -> Channels:
    """Add to the hue of HSV, which keeps each pixel's largest and smallest channel."""
    red, green, blue = rgb
    largest, chroma = _largest_and_chroma(rgb)
    # Hue is in sixths of a turn, times the chroma, so that grey pixels need no division.
    hue = jnp.where(largest == green, 2 * chroma + blue - red, 4 * chroma + red - green)
    hue = jnp.where(largest == red, green - blue, hue) + 6 * turns * chroma

    def channel(centre: int) -> Array:
        distance = jnp.abs(hue - centre * chroma)
        distance = jnp.minimum(distance, jnp.abs(6 * chroma - distance))
        return largest - jnp.clip(distance - chroma, 0, chroma)

    return [channel(0), channel(2), channel(4)]
