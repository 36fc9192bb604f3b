"""Terms that hold what the student makes of a degraded image to what the clean one gives."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import resize
from jaxdepth.objectives.term import Inputs, Term


def clean_features(x: Inputs) -> Float[Array, " b"]:
    """One minus the cosine to the clean image's features, in every map.

    Those are found without the adapters, so they are the pretrained ones, and cannot drift.
    """
    encoder, image = x.networks.depth.encoder, x.image.astype(x.settings.dtype)
    clean = encoder(image, adapted=False) if x.settings.network.encoder.lora else encoder(image)

    def unit(y: Array) -> Array:
        y = y.astype(jnp.float32)
        return y * jax.lax.rsqrt(jnp.sum(y * y, axis=-1, keepdims=True) + 1e-8)

    pairs = zip(x.features, jax.lax.stop_gradient(clean), strict=True)
    cosines = [jnp.mean(jnp.sum(unit(a) * unit(b), -1), (1, 2)) for a, b in pairs]
    return 1 - jnp.mean(jnp.stack(cosines), axis=0)


def clean_depth(x: Inputs) -> Float[Array, " b"]:
    """The distance in log depth to the student's own answer for the clean image."""
    ours = x.prediction.inverse_depth
    clean = jax.lax.stop_gradient(x.networks.depth(x.image.astype(x.settings.dtype)))
    return jnp.mean(jnp.abs(jnp.log(ours / resize(clean, *ours.shape[1:]))), axis=(1, 2))


TERMS = {
    "clean_features": Term(clean_features, needs=["image"], regularises=True),
    "clean_depth": Term(clean_depth, needs=["image"], regularises=True),
}
