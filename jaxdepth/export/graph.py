"""`Predictor.predict` as one JAX function, for any batch size and any image size."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdepth.evaluation.predictor import Predictor

Graph = Callable[[Float[Array, "n H W 3"]], Float[Array, "n H W"]]


def signature() -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, height, width, 3"), jnp.float32)


def graph_of(predictor: Predictor) -> Graph:
    """It holds the weights as constants."""
    network, (rows, columns) = predictor.network(), predictor.size

    def depth(image: Float[Array, "n H W 3"]) -> Float[Array, "n H W"]:
        _, height, width, _ = image.shape
        # An accelerator would otherwise round the products, and miss `predict` by over 1e-3.
        with jax.default_matmul_precision("highest"):
            # As `resize_image` does it: across and then down, in 8 bits after each.
            x = _bytes(255 * image.transpose(0, 3, 1, 2))
            x = _bytes(x @ _lanczos(width, columns)).swapaxes(2, 3)
            x = _bytes(x @ _lanczos(height, rows)).transpose(0, 3, 2, 1)
            values = network(x / 255)
            values = 1 / values if predictor.metric else values
            values = values.swapaxes(1, 2) @ _bilinear(values.shape[1], height)
            values = values.swapaxes(1, 2) @ _bilinear(values.shape[1], width)
        return values if predictor.metric else 1 / values

    return depth


def _bytes(x: Float[Array, "..."]) -> Float[Array, "..."]:
    return jnp.clip(jnp.floor(x + 0.5), 0, 255)


def _distances(old: int, new: int) -> tuple[Float[Array, "old new"], Array, Array]:
    """Between the old and the new pixels' centres, and the width of each kind of pixel.

    The unit makes them whole numbers, which float32 holds exactly.
    """
    old_width, new_width = (2 * jnp.asarray(count, jnp.float32) for count in (new, old))
    olds, news = (jax.lax.iota(jnp.float32, count) + 0.5 for count in (old, new))
    return jnp.abs(olds[:, None] * old_width - news * new_width), old_width, new_width


def _lanczos(old: int, new: int) -> Float[Array, "old new"]:
    distances, *widths = _distances(old, new)
    angle = jnp.pi * jnp.maximum(distances / jnp.maximum(*widths), 1e-6)
    weights = jnp.where(angle < 3 * jnp.pi, jnp.sin(angle) * jnp.sin(angle / 3) / angle**2, 0)
    # Pillow's weights have 22 bits. On a smooth ramp, their error decides which way a half rounds.
    return jnp.floor(weights / jnp.sum(weights, axis=0) * 2**22 + 0.5) / 2**22


def _bilinear(old: int, new: int) -> Float[Array, "old new"]:
    distances, width, _ = _distances(old, new)
    weights = jnp.maximum(1 - distances / width, 0)
    return weights / jnp.sum(weights, axis=0)
