"""Terms that keep what the starting model knows, where sparse labels and blurry video would not."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import resize
from jaxdepth.losses.affine import affine_residual, residual_steps
from jaxdepth.methods.term import Inputs, Term


def _depths(x: Inputs) -> tuple[Float[Array, "b h w"], Float[Array, "b h w"]]:
    """The student's, and the starting model's at the same size."""
    ours = x.prediction.inverse_depth
    theirs = x.pictures["start_inverse_depth"] = resize(x.start.inverse_depth, *ours.shape[1:])
    return 1 / ours, 1 / jax.lax.stop_gradient(theirs)


def hold(x: Inputs) -> Float[Array, " b"]:
    """Depth Anything's loss, with the starting model for the label: ssi + 2 gradient_matching."""
    ours, theirs = x.shared(_depths)
    everywhere = jnp.ones(ours.shape, bool)
    residual = affine_residual(ours, theirs, everywhere)
    return jnp.mean(jnp.abs(residual), axis=(1, 2)) + 2 * residual_steps(residual, everywhere)


def hold_scale(x: Inputs) -> Float[Array, " b"]:
    """Keeps a metric model's metres, where the data has none to teach."""
    ours, theirs = x.shared(_depths)
    return jnp.abs(jnp.mean(jnp.log(ours / theirs), axis=(1, 2)))


TERMS = {
    "hold": Term(hold, needs=["start"], regularises=True),
    "hold_scale": Term(hold_scale, needs=["start"], regularises=True),
}
