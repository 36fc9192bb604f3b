"""Bad light, haze, soft focus and a bad sensor, drawn inside the train step.

Nothing here is a streak, a flake or an overlaid texture, so that snow, frost and motion blur can
show whether a model copes with what it never saw.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# The corruptions of KITTI-C that these imitate. Scores on them say little about new weather.
IMITATED = (
    *("brightness", "dark", "fog", "contrast", "defocus_blur", "color_quant", "pixelate"),
    *("gaussian_noise", "impulse_noise", "shot_noise", "iso_noise"),
)
_CHANCE = 0.3  # of each change, in an image that is degraded


def _softening(size: int, sigma: Array, block: Array) -> Float[Array, "size size"]:
    """Along one axis: a Gaussian blur, read at the centre of each pixel's block."""
    pixels = jnp.arange(size)
    centres = (pixels // block + 0.5) * block - 0.5
    return jax.nn.softmax(-0.5 * ((centres[:, None] - pixels) / sigma) ** 2, axis=1)


def _degrade(image: Float[Array, "h w 3"], key: Array, chance: float) -> Float[Array, "h w 3"]:
    height, width, _ = image.shape
    choice_key, haze_key, noise_key, impulse_key = jax.random.split(key, 4)
    chosen, strengths = jax.random.uniform(choice_key, (2, 11))
    haze, lift, dim, flatten, blur, blocks, shot, noise, impulse, bands = jnp.where(
        chosen[1:] < _CHANCE, strengths[1:], 0
    )

    veil = jax.image.resize(jax.random.uniform(haze_key, (3, 6)), (height, width), "bilinear")
    x = image + 0.75 * haze * (0.3 + 0.6 * veil[..., None] - image)
    x = jnp.clip(x + 0.5 * lift, 0, 1)
    x = (1 - 0.75 * dim) * x * (1 + dim * (x - 1))
    x = x + 0.9 * flatten * (jnp.mean(x, axis=(0, 1)) - x)

    pixel = max(height, width) / 640  # KITTI-C's sizes hold for a longer side of 640
    block = 1 + jnp.round(4 * pixel * blocks)
    sigma = 0.05 + 5 * pixel * blur + 0.3 * (block - 1)
    rows, columns = (_softening(size, sigma, block) for size in (height, width))
    x = jnp.einsum("ih,jw,hwc->ijc", rows, columns, x)

    variance = pixel**2 * ((0.55 * shot) ** 2 * x + (0.4 * noise) ** 2)
    x = x + jnp.sqrt(variance) * jax.random.normal(noise_key, x.shape)
    draw, share = jax.random.uniform(impulse_key, x.shape), 0.2 * pixel**2 * impulse
    x = jnp.clip(jnp.where(draw < share, draw < share / 2, x), 0, 1)
    levels = jnp.round(2 ** (5 - 3.5 * bands))
    x = jnp.where(bands > 0, jnp.round(x * levels) / levels, x)
    return jnp.where(chosen[0] < chance, x, image)


def degrade(images: Float[Array, "b h w 3"], keys: Array, chance: float) -> Float[Array, "b h w 3"]:
    """Gives each image, with this chance, a random few of the changes at random strengths."""
    return jax.vmap(_degrade, (0, 0, None))(images, keys, chance)
