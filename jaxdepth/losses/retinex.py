"""The terms that split an image into illumination and reflectance.

The paper names these terms and their weights. The formulas are ours: see docs/method.md.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxdepth.losses.photometric import photometric_error
from jaxdepth.losses.smoothness import guided_variation, unit_mean


def reconstruction_loss(
    illumination: Float[Array, "*b h w"],
    reflectance: Float[Array, "*b h w 3"],
    image: Float[Array, "*b h w 3"],
) -> Float[Array, "*b"]:
    """Return L_r: the photometric error of illumination x reflectance against the image."""
    return jnp.mean(photometric_error(reflectance * illumination[..., None], image), axis=(-2, -1))


def illumination_loss(
    illumination: Float[Array, "*b h w"],
    image: Float[Array, "*b h w 3"],
    inverse_depth: Float[Array, "*b h w"],
    *,
    sharpness: float = 10.0,
) -> Float[Array, "*b"]:
    """Return L_v, which makes illumination follow brightness and break only where depth does.

    No gradient reaches `inverse_depth`.
    """
    illumination = illumination.astype(jnp.float32)
    fit = jnp.mean(jnp.abs(illumination - jnp.max(image, axis=-1)), axis=(-2, -1))
    guide = lax.stop_gradient(unit_mean(inverse_depth))[..., None]
    return fit + guided_variation(illumination, guide, sharpness)


def orthogonality_loss(
    structure: Float[Array, "*b h w s"], texture: Float[Array, "*b h w t"]
) -> Float[Array, "*b"]:
    """Return L_o: the squared correlation over pixels of each structure and each texture channel.

    It is summed over the texture channels and averaged over the structure channels.
    """

    def standardise(x: Float[Array, "*b h w _"]) -> Float[Array, "*b h w _"]:
        x = x.astype(jnp.float32)
        x = x - jnp.mean(x, axis=(-3, -2), keepdims=True)
        return x * lax.rsqrt(jnp.mean(x * x, axis=(-3, -2), keepdims=True) + 1e-6)

    products = jnp.einsum(
        "...hws,...hwt->...st", standardise(structure), standardise(texture), precision="highest"
    )
    correlation = products / (structure.shape[-3] * structure.shape[-2])
    return jnp.mean(jnp.sum(correlation**2, axis=-1), axis=-1)
