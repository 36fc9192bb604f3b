"""How well the edges of a depth map lie on the label's."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

_RATIOS = np.linspace(1.05, 1.25, 10, dtype=np.float32)


def boundary_f1(
    prediction: Float[Array, "*b h w"], target: Float[Array, "*b h w"], mask: Bool[Array, "*b h w"]
) -> Float[Array, "*b"]:
    """Depth Pro's score (Bochkovskii et al., ICLR 2025), less the pairs that touch a masked pixel.

    An edge is a pixel whose neighbour is over t times as far, and must match to the pixel.
    Precision and recall are means over four directions. The F1 of ten t is averaged with weights t.
    """

    def count(marks: Array) -> Float[Array, "*b 10"]:
        return jnp.sum(marks, axis=(-2, -1), dtype=jnp.float32)

    precision = recall = jnp.zeros(())
    for pair in ((np.s_[..., 1:, :], np.s_[..., :-1, :]), (np.s_[..., 1:], np.s_[..., :-1])):
        for here, there in (pair, pair[::-1]):
            found, true = (
                jnp.where(mask[here] & mask[there], x[there] / x[here], 1)[..., None, :, :]
                > _RATIOS[:, None, None]
                for x in (prediction, target)
            )
            precision += count(found & true) / jnp.maximum(count(found), 1) / 4
            recall += count(found & true) / jnp.maximum(count(true), 1) / 4
    f1 = 2 * precision * recall / jnp.maximum(precision + recall, 1e-30)
    return jnp.sum(f1 * _RATIOS, axis=-1) / _RATIOS.sum()
