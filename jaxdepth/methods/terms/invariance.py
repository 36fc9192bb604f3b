"""Terms that ask for the same answer from a degraded image as from the clean one."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import resize
from jaxdepth.methods.inputs import Inputs
from jaxdepth.methods.providers.degraded import clean_outputs, degraded_outputs
from jaxdepth.methods.term import Loss, Term


def clean_features(x: Inputs) -> Loss:
    """Return one minus the cosine to the clean image's features, averaged over all maps.

    Those are computed without the adapters, so they are the pretrained ones, and cannot drift.
    """
    degraded_maps = x.shared(degraded_outputs)["features"]
    clean_maps = clean_outputs(x, adapters=False)["features"]
    cosines = [
        jnp.mean(jnp.sum(_unit_length(degraded) * _unit_length(clean), axis=-1), axis=(1, 2))
        for degraded, clean in zip(degraded_maps, clean_maps, strict=True)
    ]
    return 1 - jnp.mean(jnp.stack(cosines), axis=0)


def clean_depth(x: Inputs) -> Loss:
    """Return the distance in log depth to the student's own prediction for the clean image."""
    degraded = x.shared(degraded_outputs)["inverse_depth"]
    clean = resize(clean_outputs(x, adapters=True)["inverse_depth"], *degraded.shape[1:])
    return jnp.mean(jnp.abs(jnp.log(degraded / clean)), axis=(1, 2))


def _unit_length(features: Float[Array, "b h w c"]) -> Float[Array, "b h w c"]:
    features = features.astype(jnp.float32)
    return features * jax.lax.rsqrt(jnp.sum(features**2, axis=-1, keepdims=True) + 1e-8)


TERMS = {
    "clean_features": Term(
        clean_features,
        needs=["degraded"],
        regularises=True,
        description="A [degraded image](robustness.md) must give the clean one's features.",
    ),
    "clean_depth": Term(
        clean_depth,
        needs=["degraded"],
        regularises=True,
        description="A degraded image must give the clean one's depth.",
    ),
}
