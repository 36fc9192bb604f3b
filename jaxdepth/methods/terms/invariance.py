"""Terms that hold what the student makes of a degraded image to what the clean one gives."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxdepth.kernels.blocks import recomputing
from jaxdepth.kernels.resampling import resize
from jaxdepth.methods.term import Inputs, Term
from jaxdepth.models.decoders.prediction import Features


def degraded_features(x: Inputs) -> Features:
    """With `augment.adapters_only`, the student's own pass has seen neither adapters nor damage."""
    if not x.settings.augment.adapters_only:
        return x.features
    with recomputing(x.settings.remat):
        return x.networks.depth.encoder(x.examples.seen.astype(x.settings.dtype))


def clean_features(x: Inputs) -> Float[Array, " b"]:
    """One minus the cosine to the clean image's features, in every map.

    Those are found without the adapters, so they are the pretrained ones, and cannot drift.
    """
    encoder, image = x.networks.depth.encoder, x.image.astype(x.settings.dtype)
    if x.settings.augment.adapters_only:
        clean = x.features
    elif x.settings.network.encoder.lora:
        clean = encoder(image, adapted=False)
    else:
        clean = encoder(image)

    def unit(y: Array) -> Array:
        y = y.astype(jnp.float32)
        return y * jax.lax.rsqrt(jnp.sum(y * y, axis=-1, keepdims=True) + 1e-8)

    pairs = zip(x.shared(degraded_features), jax.lax.stop_gradient(clean), strict=True)
    cosines = [jnp.mean(jnp.sum(unit(a) * unit(b), -1), (1, 2)) for a, b in pairs]
    return 1 - jnp.mean(jnp.stack(cosines), axis=0)


def clean_depth(x: Inputs) -> Float[Array, " b"]:
    """The distance in log depth to the student's own answer for the clean image."""
    network, dtype = x.networks.depth, x.settings.dtype
    if x.settings.augment.adapters_only:
        structure, arrays = nnx.split(network.decoder)
        fixed = nnx.merge(structure, jax.lax.stop_gradient(arrays))
        seen = x.examples.seen.astype(dtype)
        ours = fixed(x.shared(degraded_features), seen, False).inverse_depth
        clean = x.prediction.inverse_depth
    else:
        ours, clean = x.prediction.inverse_depth, network(x.image.astype(dtype))
    clean = resize(jax.lax.stop_gradient(clean), *ours.shape[1:])
    return jnp.mean(jnp.abs(jnp.log(ours / clean)), axis=(1, 2))


TERMS = {
    "clean_features": Term(clean_features, needs=["image"], regularises=True),
    "clean_depth": Term(clean_depth, needs=["image"], regularises=True),
}
