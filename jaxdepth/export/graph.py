"""`Model.predict` as one JAX function, for any batch size and any image size."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdepth.data.samples import Size
from jaxdepth.prediction.model import Model
from jaxdepth.prediction.resizing import resize_images

Graph = Callable[[Float[Array, "n H W 3"]], Float[Array, "n H W"]]


def signature() -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, height, width, 3"), jnp.float32)


def graph_size(model: Model) -> Size:
    """A graph's network has one size. For a model that keeps shapes, it is that of a 4:3 photo."""
    square = model.size[0] == model.size[1]
    return model.input_size((3, 4) if square else model.size)


def graph_of(model: Model) -> Graph:
    """It holds the weights as constants."""

    def depth(image: Float[Array, "n H W 3"]) -> Float[Array, "n H W"]:
        # An accelerator would otherwise round the products, and miss `predict` by over 1e-3.
        with jax.default_matmul_precision("highest"):
            resized = resize_images(image, graph_size(model), in_bytes=True, bicubic=model.bicubic)
            return model.depth_from(model.network()(resized), image.shape[1:3])

    return depth
