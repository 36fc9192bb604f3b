"""A frozen encoder's features, computed once for each example and its mirror image."""

import math
import os
import threading
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8

from jaxdepth.config.schema import Settings
from jaxdepth.data.samples import Samples
from jaxdepth.kernels import dispatch
from jaxdepth.models.arrays import Arrays, Skeleton
from jaxdepth.system.errors import InputError


def with_features(
    sources: Sequence[Samples[Any]], encoder: Skeleton[Any], arrays: Arrays, settings: Settings
) -> list[Samples[Any]]:
    """Each example gains `features_N`, which it keeps in memory from its first use on."""
    device, size = jax.local_devices()[0], (settings.run.height, settings.run.width)

    def encode(arrays: Arrays, image: UInt8[Array, "h w 3"]) -> Arrays:
        both = jnp.stack([image, image[:, ::-1]]).astype(jnp.float32) / 255
        maps = encoder.build(arrays)(both.astype(settings.run.dtype))
        return {f"features_{level}": each for level, each in enumerate(maps)}

    maps = jax.eval_shape(encode, arrays, jax.ShapeDtypeStruct((*size, 3), np.uint8)).values()
    needed = sum(map(len, sources)) * sum(math.prod(x.shape) * x.dtype.itemsize for x in maps)
    if needed > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")) / 2:
        raise InputError(
            f"The cached features would take {needed / 1e9:.1f} GB, over half of this machine's "
            f"{memory / 1e9:.0f}. Set encoder.cache=false, or lower data.subset or the size."
        )
    compiled, one_at_a_time = dispatch.jit(encode, [device]), threading.Lock()
    arrays = jax.device_put(arrays, device)

    def cached(examples: Samples[Any]) -> Samples[Any]:
        known: dict[int, dict[str, np.ndarray]] = {}

        def read(index: int) -> dict[str, Any]:
            example = examples[index]
            image = example["frames"][1] if "frames" in example else example["image"]
            if image.shape[:2] != size:
                raise InputError(
                    f"It would be cropped from {image.shape[:2]} to {size}, which cached features "
                    "cannot follow. Set keep_shape=false, or a size of the images' own shape."
                )
            if index not in known:
                with one_at_a_time:
                    known[index] = jax.device_get(compiled(arrays, image))
            return example | known[index]

        return Samples(examples.names, read)

    return list(map(cached, sources))
