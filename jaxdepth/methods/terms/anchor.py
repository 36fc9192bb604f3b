"""Anchor losses. They keep what the starting model knows, which sparse labels would erase."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdepth.kernels.resampling import resize
from jaxdepth.losses.affine import affine_residual, residual_steps
from jaxdepth.methods.inputs import Inputs
from jaxdepth.methods.setup import Derived, Planning
from jaxdepth.methods.term import Loss, Term
from jaxdepth.models.decoders.registry import DECODERS

# A loss on labels is that much larger than the photometric one.
_WEIGHT_BESIDE_LABELS = 1.0
_WEIGHT_BESIDE_VIDEO = 0.02


def anchor_shape(x: Inputs) -> Loss:
    """Return Depth Anything's loss, ssi + 2 gradient_matching, against the starting model."""
    depth, start_depth = x.shared(_depths)
    everywhere = jnp.ones(depth.shape, bool)
    residual = affine_residual(depth, start_depth, everywhere)
    return jnp.mean(jnp.abs(residual), axis=(1, 2)) + 2 * residual_steps(residual, everywhere)


def anchor_scale(x: Inputs) -> Loss:
    """Return how far the mean log depth is from the starting model's."""
    depth, start_depth = x.shared(_depths)
    return jnp.abs(jnp.mean(jnp.log(depth / start_depth), axis=(1, 2)))


def _depths(x: Inputs) -> tuple[Float[Array, "b h w"], Float[Array, "b h w"]]:
    """Return the student's depth, and the starting model's at the same size."""
    student = x.prediction.inverse_depth
    start = resize(x.start.inverse_depth, *student.shape[1:])
    x.pictures["start_inverse_depth"] = start
    return 1 / student, 1 / jax.lax.stop_gradient(start)


def _derive_shape(planning: Planning) -> list[Derived]:
    """Anchor a model that has brought its own network to the recipe."""
    setup = planning.setup
    if setup.start is None or "loss.hold" in planning.stated:
        return []
    decoder = setup.start.network.decoder
    keeps_decoder = decoder == setup.network.decoder and setup.values["start_parts"] != "encoder"
    if not (keeps_decoder and DECODERS[decoder].brings_network):
        return []
    weight = _WEIGHT_BESIDE_VIDEO if "motion" in planning.needs else _WEIGHT_BESIDE_LABELS
    return [Derived("loss.hold", weight, "to keep what the starting model knows")]


def _derive_scale(planning: Planning) -> list[Derived]:
    """Keep an anchored model's metres, unless the data has some to teach."""
    setup = planning.setup
    weight = setup.values.get("loss.hold")
    if not (weight and setup.start and planning.sources) or "loss.hold_scale" in planning.stated:
        return []
    if setup.start.kind != "metric" or planning.kind == "metric" or not setup.network.has_scale:
        return []
    return [Derived("loss.hold_scale", weight, "since only the starting model knows metres")]


def _check_scale(planning: Planning) -> list[str]:
    start_from = planning.setup.values["start_from"]
    if planning.setup.start is None or planning.setup.start.kind != "metric":
        return []
    return [f"Metres come from {start_from}, and are only as true as its own."]


TERMS = {
    "hold": Term(
        anchor_shape,
        needs=["start"],
        regularises=True,
        derive=_derive_shape,
        description="Keeps the prediction near [the starting model's](depth-anything.md), up to "
        "scale and shift. From Depth Anything it is 1 beside labels and 0.02 beside video, unless "
        "you set it.",
    ),
    "hold_scale": Term(
        anchor_scale,
        needs=["start"],
        teaches=lambda setup, fields: setup.start.kind if setup.start else None,
        regularises=True,
        derive=_derive_scale,
        check=_check_scale,
        description="Keeps the starting model's mean log depth. Unless you set it, it equals "
        "`loss.hold` where only that model knows metres.",
    ),
}
