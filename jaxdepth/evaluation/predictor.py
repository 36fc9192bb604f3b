"""A trained depth network, ready for images of any size."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from jaxdepth.data.images import resize_image, resize_map
from jaxdepth.data.samples import Size
from jaxdepth.errors import InputError
from jaxdepth.kernels import choice
from jaxdepth.models.arrays import Arrays, Skeleton
from jaxdepth.models.depth import DepthNetwork

BATCH = 4


class Predictor:
    """What `jaxdepth.load` returns. It computes in float32, whatever the model trained in.

    Attributes:
        size: the network's input, as (height, width).
        metric: whether depth is in metres. If not, each image has its own unknown scale.
        seen: the corruptions that its training imitated.
    """

    def __init__(
        self,
        skeleton: Skeleton[DepthNetwork],
        arrays: Arrays,
        size: Size,
        *,
        metric: bool,
        seen: Sequence[str] = (),
    ) -> None:
        def forward(arrays: Arrays, images: UInt8[Array, "b h w 3"]) -> Float[Array, "b oh ow"]:
            return skeleton.build(arrays)(images.astype(jnp.float32) / 255)

        self.size, self.metric, self.seen = size, metric, tuple(seen)
        self._skeleton, self._device = skeleton, jax.local_devices()[0]
        self._arrays = jax.device_put(arrays, self._device)
        self._forward = choice.jit(forward, [self._device])

    def predict(self, image: UInt8[np.ndarray, "H W 3"]) -> Float[np.ndarray, "H W"]:
        """The float32 depth of an RGB image, at the image's own size."""
        image = np.asarray(image)
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise InputError(
                f"predict takes one uint8 RGB image of shape (height, width, 3), not {image.dtype} "
                f"of shape {image.shape}."
            )
        (inverse_depth,) = self.inverse_depths([image], batch=1)
        return self.depth_at(inverse_depth, (image.shape[0], image.shape[1]))

    def depth_at(
        self, inverse_depth: Float[np.ndarray, "h w"], size: Size
    ) -> Float[np.ndarray, "H W"]:
        """Resizes what the network learned: depth if it is metric, and inverse depth otherwise."""
        if self.metric:
            return resize_map(1 / inverse_depth, size)
        return 1 / resize_map(inverse_depth, size)

    def inverse_depths(
        self, images: Iterable[UInt8[np.ndarray, "_ _ 3"]], batch: int = BATCH
    ) -> Iterator[Float[np.ndarray, "h w"]]:
        """The network's own output for each image, in order."""
        resized = (resize_image(image, self.size) for image in images)
        while group := list(itertools.islice(resized, batch)):
            padded = np.stack(group + group[-1:] * (batch - len(group)))  # one shape, one compile
            yield from np.asarray(self._forward(self._arrays, padded))[: len(group)]

    def network(self) -> DepthNetwork:
        """The Flax module, from RGB in [0, 1] at `size` to inverse depth."""
        return self._skeleton.build(self._arrays)

    def with_arrays(self, arrays: Arrays) -> "Predictor":
        """The same compiled network with other weights."""
        other = copy.copy(self)
        other._arrays = jax.device_put(arrays, self._device)
        return other
