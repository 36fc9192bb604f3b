"""Random flips and colour changes, on the device, with one key for each example."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt8

from jaxdepth.geometry import flip_camera
from jaxdepth.methods.degradation import degrade
from jaxdepth.methods.distortion import distort
from jaxdepth.methods.settings import AugmentSettings
from jaxdepth.methods.zoom import zoom

Batch = dict[str, Array]
_CACHED = ("features_", "teacher_features", "teacher_inverse_depth")
_MAPS = ("depth", "mask", "flow_depth", "flow_error")


class Augmented(NamedTuple):
    """One source's examples, as a step sees them. Images are in [0, 1]."""

    batch: Batch  # mirrored, and otherwise as it came
    image: Float[Array, "b h w 3"]  # the target frame, for the losses and the teacher
    jittered: Float[Array, "b n h w 3"]  # the one or three frames, with their colours changed
    seen: Float[Array, "b h w 3"]  # the jittered target, maybe degraded: for the student alone
    keys: Array
    noise_keys: Array

    @property
    def jittered_target(self) -> Float[Array, "b h w 3"]:
        return self.jittered[:, self.jittered.shape[1] // 2]


def branch(keys: Array, number: int) -> Array:
    """Further keys for each example. A new use of randomness then leaves the others as they are."""
    # `split` counts from 0 in the same stream as `fold_in`, so these start well past it.
    return jax.vmap(jax.random.fold_in, (0, None))(keys, 1000 + number)


def augment(batch: Batch, keys: Array, settings: AugmentSettings) -> Augmented:
    """Frames with neighbours change as in Monodepth2, and single images as in Lienen et al."""
    own_keys, noise_keys = jax.vmap(jax.random.split, out_axes=1)(keys)

    def moved(mirror: Bool[Array, " b"]) -> Batch:
        flipped = flip(batch, mirror)
        return zoom(flipped, branch(keys, 4), settings.zoom) if settings.zoom else flipped

    if "frames" in batch:
        draws = jax.vmap(lambda key: jax.random.uniform(key, (6,)))(own_keys)
        batch = moved(draws[:, 0] < settings.flip)
        amounts = jnp.where(draws[:, 1:2] < settings.jitter, 2 * draws[:, 2:] - 1, 0)
        jittered = jitter(batch["frames"].astype(jnp.float32) / 255, amounts)
        batch["image"], seen = batch["frames"][:, 1], jittered[:, 1]
    else:
        draws = jax.vmap(lambda key: jax.random.uniform(key, (7, 1, 1)), out_axes=1)(own_keys)
        batch = moved(draws[0, :, 0, 0] < settings.flip)
        seen = _recolour(batch["image"], draws, settings)
        jittered = seen[:, None]
    if settings.degrade:
        seen = degrade(seen, branch(keys, 1), settings.degrade)
    if settings.distort:
        seen = distort(seen, branch(keys, 9), settings.distort)
    image = batch["image"].astype(jnp.float32) / 255
    return Augmented(batch, image, jittered, seen, keys, noise_keys)


def flip(batch: Batch, chosen: Bool[Array, " b"]) -> Batch:
    """Mirrors the chosen examples. `known` stays, since it goes with an image of its own."""
    width = batch["frames" if "frames" in batch else "image"].shape[-2]
    mirrored: Batch = {
        name: batch[name][..., ::-1, :]
        for name in ("frames", "image", "teacher_image")
        if name in batch
    }
    mirrored |= {name: batch[name][..., ::-1] for name in _MAPS if name in batch}
    # What is cached comes in pairs: of the image, and of its mirror image.
    mirrored |= {name: batch[name][:, ::-1] for name in batch if name.startswith(_CACHED)}
    if "camera" in batch:
        mirrored["camera"] = flip_camera(batch["camera"], width)
    if "tracks" in batch:
        columns, rows = batch["tracks"][..., 0], batch["tracks"][..., 1]
        mirrored["tracks"] = jnp.stack([width - 1 - columns, rows], axis=-1)
    return batch | {
        name: jnp.where(jnp.expand_dims(chosen, range(1, values.ndim)), values, batch[name])
        for name, values in mirrored.items()
    }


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


def _recolour(
    images: UInt8[Array, "b h w 3"], draws: Float[Array, "7 b 1 1"], settings: AugmentSettings
) -> Float[Array, "b h w 3"]:
    """The robust-regression paper's changes.

    Jitter turns hue by up to 0.08, scales saturation by 0.6 to 1.6, adds up to 0.05 of brightness,
    and scales contrast by 0.7 to 1.3. A swap exchanges red and blue.
    """
    jitters, swaps = draws[1] < settings.jitter, draws[2] < settings.swap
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
    return jnp.stack(rgb, axis=-1)
