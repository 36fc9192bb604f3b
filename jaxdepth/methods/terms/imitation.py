"""Learning the depth of `teacher.model` (docs/deployment.md)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import resize
from jaxdepth.losses.affine import affine_residual, residual_steps
from jaxdepth.methods.term import Inputs, Term


def imitation(x: Inputs) -> Float[Array, " b"]:
    """The error and its steps, less what the teacher's kind of depth leaves open."""
    ours, model = x.prediction.inverse_depth, x.settings.teacher_model
    theirs = jax.lax.stop_gradient(resize(x.teacher_inverse_depth, *ours.shape[1:]))
    x.pictures["teacher_inverse_depth"], everywhere = theirs, jnp.ones(ours.shape, bool)
    assert model
    if model.kind == "affine":
        residual = affine_residual(1 / ours, 1 / theirs, everywhere)
    else:
        residual = jnp.log(ours / theirs)
    if model.kind == "scale" or (model.kind == "metric" and not x.settings.network.has_scale):
        residual -= jnp.mean(residual, axis=(1, 2), keepdims=True)
    return jnp.mean(jnp.abs(residual), axis=(1, 2)) + residual_steps(residual, everywhere) / 2


TERMS = {"imitation": Term(imitation, needs=["teacher_depth"])}
