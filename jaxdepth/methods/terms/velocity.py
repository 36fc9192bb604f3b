"""PackNet-SfM's velocity term: the pose network must travel as far as the camera did."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdepth.methods.term import Inputs, Term
from jaxdepth.runtime.errors import InputError


def velocity(x: Inputs) -> Float[Array, " b"]:
    if x.settings.pose.method != "network":
        raise InputError("loss.velocity acts on a pose network. Set pose.method=network.")
    lengths = jnp.sqrt(jnp.sum(x.motion[..., :3, 3] ** 2, axis=-1) + 1e-12)
    return jnp.mean(jnp.abs(lengths - x.batch["travel"]), axis=1)


TERMS = {
    "velocity": Term(
        velocity,
        needs=["motion"],
        needs_one_of=["travel"],
        counts=lambda batch: batch["travel"].any(axis=1),
        regularises=True,
    )
}
