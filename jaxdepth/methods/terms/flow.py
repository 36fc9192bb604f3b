"""Learning from depth that optical flow has triangulated, with its error bar (docs/video.md)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdepth import losses
from jaxdepth.kernels.resampling import resize
from jaxdepth.methods.term import Inputs, Term

_SURE = 0.03  # an error bar below which a label counts little more
_SCALE = 0.5  # the weight of a frame's metres, beside its shape


def flow(x: Inputs) -> Float[Array, " b"]:
    """The superset loss on log depth, whose interval is `flow.interval` error bars each way.

    Each image is first given the scale that fits best. A label in metres then teaches that too.
    """
    label, error = x.batch["flow_depth"], x.batch["flow_error"]
    valid = label > 0
    target = jnp.log(jnp.where(valid, label, 1))
    ours = -jnp.log(resize(x.prediction.inverse_depth, *label.shape[1:]))
    x.pictures["flow_inverse_depth"] = jnp.where(valid, jnp.exp(-target), 0)
    offset = _robust_mean(ours - target, valid / (_SURE + error) ** 2)
    interval = x.values["flow.interval"] * error
    shape = losses.osl_l1(ours - offset[:, None, None], target, valid, epsilon=interval)
    if "flow_in_metres" not in x.batch or not x.settings.network.has_scale:
        return shape
    return shape + _SCALE * x.batch["flow_in_metres"] * jnp.abs(offset)


def _robust_mean(
    values: Float[Array, "b h w"], weights: Float[Array, "b h w"]
) -> Float[Array, " b"]:
    shares = weights
    for _ in range(3):
        mean = jnp.sum(shares * values, (1, 2)) / jnp.maximum(jnp.sum(shares, (1, 2)), 1e-6)
        shares = weights / jax.lax.stop_gradient(_SURE + jnp.abs(values - mean[:, None, None]))
    return mean


def _has_labels(batch: dict[str, Array]) -> Bool[Array, " b"]:
    return jnp.mean(batch["flow_depth"] > 0, axis=(1, 2)) > 0.02


TERMS = {"flow": Term(flow, needs=["frames"], needs_one_of=["flow_depth"], counts=_has_labels)}
