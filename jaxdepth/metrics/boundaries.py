"""Score how well the edges of a depth map lie on the label's."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

_RATIOS = np.linspace(1.05, 1.25, 10, dtype=np.float32)
# The slices of all pixels and of their neighbours above, below, to the left and to the right.
_DIRECTIONS = (
    (np.s_[..., 1:, :], np.s_[..., :-1, :]),
    (np.s_[..., :-1, :], np.s_[..., 1:, :]),
    (np.s_[..., 1:], np.s_[..., :-1]),
    (np.s_[..., :-1], np.s_[..., 1:]),
)


def boundary_f1(
    prediction: Float[Array, "*b h w"], target: Float[Array, "*b h w"], mask: Bool[Array, "*b h w"]
) -> Float[Array, "*b"]:
    """Return the boundary F1 of Depth Pro (Bochkovskii et al., ICLR 2025), from 0 to 1.

    An edge is a pixel whose neighbour is over t times as far, and it must match to the pixel.
    Precision and recall are means over four directions. The F1 at ten values of t is averaged with
    weights t. A pair of pixels is ignored if `mask` is false at either.
    """

    def find_edges(depth: Array, pixel: tuple, neighbour: tuple) -> Array:
        ratio = jnp.where(mask[pixel] & mask[neighbour], depth[neighbour] / depth[pixel], 1)
        return ratio[..., None, :, :] > _RATIOS[:, None, None]

    def count(edges: Array) -> Float[Array, "*b 10"]:
        return jnp.sum(edges, axis=(-2, -1), dtype=jnp.float32)

    precision = jnp.zeros(())
    recall = jnp.zeros(())
    for pixel, neighbour in _DIRECTIONS:
        predicted = find_edges(prediction, pixel, neighbour)
        labelled = find_edges(target, pixel, neighbour)
        matches = count(predicted & labelled)
        precision += matches / jnp.maximum(count(predicted), 1) / 4
        recall += matches / jnp.maximum(count(labelled), 1) / 4
    f1 = 2 * precision * recall / jnp.maximum(precision + recall, 1e-30)
    return jnp.sum(f1 * _RATIOS, axis=-1) / _RATIOS.sum()
