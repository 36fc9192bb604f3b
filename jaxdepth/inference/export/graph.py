"""`Model.predict` as one JAX function, for any images, or for one image of one size."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdepth.formats.sizes import Size
from jaxdepth.inference.confidence import confidence
from jaxdepth.inference.model import Model
from jaxdepth.inference.resizing import resize_images, resize_maps
from jaxdepth.kernels import dispatch

OUTPUTS = ("depth", "confidence")
NETWORK = "network"  # the part between the two resizings, which alone takes a lower precision
Graph = Callable[[Float[Array, "n H W 3"]], Any]


def signature(size: Size | None = None) -> jax.ShapeDtypeStruct:
    shape = (1, *size, 3) if size else jax.export.symbolic_shape("batch, height, width, 3")
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def graph_size(model: Model, size: Size | None = None) -> Size:
    """Its network's. For a model that keeps shapes, that follows `size`, or else a 4:3 photo."""
    square = model.size[0] == model.size[1]
    return model.input_size(size or ((3, 4) if square else model.size))


def graph_of(model: Model, size: Size | None = None, sure: bool = False) -> Graph:
    """It holds the weights as constants. With `sure`, it gives depth and confidence."""

    def network(images: Float[Array, "n h w 3"]) -> Float[Array, "n _ _"]:
        return dispatch.named(NETWORK, lambda x: model.network()(x), images)

    def depth(image: Float[Array, "n H W 3"]) -> Any:
        # An accelerator would otherwise round the products, and miss `predict` by over 1e-3.
        with jax.default_matmul_precision("highest"):
            x, own = image, graph_size(model, size)
            if size != own:
                x = resize_images(image, own, in_bytes=True, bicubic=model.bicubic)
            found = model.depth_from(inverse_depth := network(x), image.shape[1:3])
            if not sure:
                return found
            sureness = confidence(inverse_depth, network(x[:, :, ::-1]), model.metric)
            return found, resize_maps(sureness, (image.shape[1], image.shape[2]))

    return depth
