"""Generic changes that imitate no weather, after PRIME (Modas et al., ECCV 2022) and PixMix.

Nothing here draws a line, a flake or a photograph of ice. A random filter does smear, though, and a
field of noise does cover the image, so a model that meets them is not a stranger to either effect.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_CHANCE = 0.5  # of each change, in an image that is distorted
_REACH = 0.025  # of the filter, as a share of the longer side


def _field(key: Array, height: int, width: int) -> Float[Array, "h w 3"]:
    """Noise of deviation 1, with a random mix of coarse and fine, and of grey and colour."""
    keys = jax.random.split(key, 6)
    slope, colour = jax.random.uniform(keys[0], (2,))
    total = jnp.zeros((height, width, 4))
    for octave in range(5):
        shape = (max(height >> octave, 2), max(width >> octave, 2), 4)
        noise = jax.image.resize(
            jax.random.normal(keys[1 + octave], shape), total.shape, "bilinear"
        )
        total += noise * 2 ** (octave * (1.5 * slope - 0.5))
    field = total[..., 3:] + colour**2 * total[..., :3]
    return field / jnp.std(field)


def _filtered(image: Float[Array, "h w 3"], key: Array, strength: Array) -> Float[Array, "h w 3"]:
    """The mean of a few copies, each moved a random way."""
    height, width, _ = image.shape
    reach = max(round(_REACH * max(height, width)), 1)
    padded = jnp.pad(image, ((reach, reach), (reach, reach), (0, 0)), mode="edge")
    shifts = strength * reach * jax.random.uniform(key, (6, 2), minval=-1)
    corners = reach + jnp.round(jnp.clip(shifts - shifts.mean(axis=0), -reach, reach)).astype(int)
    copies = [jax.lax.dynamic_slice(padded, (y, x, 0), image.shape) for y, x in corners]
    return sum(copies[1:], copies[0]) / len(copies)


def _distort(image: Float[Array, "h w 3"], key: Array, chance: float) -> Float[Array, "h w 3"]:
    keys, (height, width, _) = jax.random.split(key, 5), image.shape
    chosen, strengths = jax.random.uniform(keys[0], (2, 5))
    smear, curve, added, covered = jnp.where(chosen[1:] < _CHANCE, strengths[1:], 0)
    x = _filtered(image, keys[1], smear)
    waves = jax.random.normal(keys[2], (3, 1, 1, 3)) / np.arange(1, 4)[:, None, None, None]
    x += 0.15 * curve * sum(wave * jnp.sin(np.pi * n * x) for n, wave in enumerate(waves, 1))
    field, (level, paint) = _field(keys[3], height, width), jax.random.uniform(keys[4], (2,))
    x += 0.6 * added * (level + 0.3 * field - x)
    # The field's highest parts are painted over, which hides up to a third of the image.
    cover = jax.nn.sigmoid(4 * (field[::-1, ::-1, :1] - 2.5 + 2 * covered)) * (covered > 0)
    return jnp.where(chosen[0] < chance, jnp.clip(x + cover * (paint - x), 0, 1), image)


def distort(images: Float[Array, "b h w 3"], keys: Array, chance: float) -> Float[Array, "b h w 3"]:
    return jax.vmap(_distort, (0, 0, None))(images, keys, chance)
