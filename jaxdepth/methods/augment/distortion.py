"""Generic changes that imitate no weather, after PRIME (Modas et al., ECCV 2022) and PixMix.

Nothing here draws a line, a flake or a photograph of ice. A random filter does smear, though, and a
field of noise does cover the image, so a model that trains on them has met both effects.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxdepth.methods.randomness import Keys

Image = Float[Array, "h w 3"]
_CHANCE = 0.5  # of each change, in an image that is distorted
_REACH = 0.025  # of the filter, as a fraction of the longer side
_OCTAVES = 5


def distort(images: Float[Array, "b h w 3"], keys: Keys, chance: float) -> Float[Array, "b h w 3"]:
    """Give each image, with this chance, a random few of the changes at random strengths."""
    return jax.vmap(_distort, (0, 0, None))(images, keys, chance)


def _distort(image: Image, key: Array, chance: float) -> Image:
    choice_key, smear_key, curve_key, field_key, grey_key = jax.random.split(key, 5)
    draws, strengths = jax.random.uniform(choice_key, (2, 5))
    smear, curve, mix, cover = jnp.where(draws[1:] < _CHANCE, strengths[1:], 0)

    x = _smear(image, smear_key, smear)
    x = _bend_colours(x, curve_key, curve)
    field = _noise_field(field_key, image.shape[0], image.shape[1])
    level, paint = jax.random.uniform(grey_key, (2,))
    x += 0.6 * mix * (level + 0.3 * field - x)
    # The field's highest parts are painted over, which hides up to a third of the image.
    covered = jax.nn.sigmoid(4 * (field[::-1, ::-1, :1] - 2.5 + 2 * cover)) * (cover > 0)
    x = jnp.clip(x + covered * (paint - x), 0, 1)
    return jnp.where(draws[0] < chance, x, image)


def _smear(image: Image, key: Array, strength: Array) -> Image:
    """Average a few copies of the image, each moved in a random direction."""
    reach = max(round(_REACH * max(image.shape[:2])), 1)
    padded = jnp.pad(image, ((reach, reach), (reach, reach), (0, 0)), mode="edge")
    shifts = strength * reach * jax.random.uniform(key, (6, 2), minval=-1)
    corners = reach + jnp.round(jnp.clip(shifts - shifts.mean(axis=0), -reach, reach)).astype(int)
    copies = [jax.lax.dynamic_slice(padded, (top, left, 0), image.shape) for top, left in corners]
    return sum(copies[1:], copies[0]) / len(copies)


def _bend_colours(image: Image, key: Array, strength: Array) -> Image:
    """Pass each channel through a random smooth curve that keeps black and white."""
    amplitudes = jax.random.normal(key, (3, 1, 1, 3)) / np.arange(1, 4)[:, None, None, None]
    waves = [amplitude * jnp.sin(np.pi * n * image) for n, amplitude in enumerate(amplitudes, 1)]
    return image + 0.15 * strength * sum(waves)


def _noise_field(key: Array, height: int, width: int) -> Image:
    """Draw noise of deviation 1, with a random mix of coarse and fine, and of grey and colour."""
    mix_key, *octave_keys = jax.random.split(key, 1 + _OCTAVES)
    slope, colour = jax.random.uniform(mix_key, (2,))
    total = jnp.zeros((height, width, 4))
    for octave, octave_key in enumerate(octave_keys):
        shape = (max(height >> octave, 2), max(width >> octave, 2), 4)
        noise = jax.image.resize(jax.random.normal(octave_key, shape), total.shape, "bilinear")
        total += noise * 2 ** (octave * (1.5 * slope - 0.5))
    field = total[..., 3:] + colour**2 * total[..., :3]
    return field / jnp.std(field)
