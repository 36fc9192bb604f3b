"""The work behind Monodepth2's two terms, L_p and L_e."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt8

from jaxdepth import losses
from jaxdepth.kernels.reprojection import unwarped_errors, warped_errors
from jaxdepth.kernels.resampling import resize
from jaxdepth.methods.motion import halve


def photometric_term(
    frames: UInt8[Array, "b 3 h w 3"],
    inverse_depths: Sequence[Float[Array, "b _ _"]],
    camera: Float[Array, "b 3 3"],
    source_from_target: Float[Array, "b 2 4 4"],
    keys: Array,
    *,
    levels: int,
    automask: Array | bool,
    mask: Bool[Array, "b h w"] | None = None,
) -> Float[Array, " b"]:
    """L_p, averaged over the decoder's scales and over `levels` sizes of the images.

    Coarse images have gradients that reach further, which helps while the motion is still wrong.
    """
    values = []
    for level in range(levels):
        if level > 0:
            frames, camera = halve(frames, camera)
        size = frames.shape[2:4]
        # The noise breaks ties, which would otherwise hold the motion at zero.
        noise = 1e-5 * jax.vmap(lambda key, size=size: jax.random.normal(key, size))(keys)
        unwarped = jnp.where(automask, jnp.min(unwarped_errors(frames), axis=1) + noise, jnp.inf)
        if mask is not None:  # an error below zero always wins, and has no gradient
            unwarped = jnp.where(resize(mask.astype(jnp.float32), *size) == 1, unwarped, -1e-6)
        for inverse_depth in inverse_depths:
            errors = warped_errors(frames, resize(inverse_depth, *size), camera, source_from_target)
            values.append(losses.reprojection_loss(errors, unwarped))
    return jnp.mean(jnp.stack(values), axis=0)


def smoothness_term(
    outputs: Sequence[Float[Array, "b _ _"]], guide: Float[Array, "b h w c"]
) -> Float[Array, " b"]:
    """L_e, times 1e-3 / 2^k for the decoder's k-th output, averaged over its outputs."""
    values = []
    for k, output in enumerate(outputs):
        guide = resize(guide, *output.shape[1:])
        values.append(1e-3 / 2**k * losses.smoothness_loss(output, guide))
    return jnp.mean(jnp.stack(values), axis=0)
