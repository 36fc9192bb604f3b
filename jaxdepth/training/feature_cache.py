"""A frozen encoder's features, computed once for each example and its mirror image."""

import contextlib
import hashlib
import math
import shutil
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jaxtyping import Array, Float, UInt8

from jaxdepth.data.samples import Samples
from jaxdepth.formats.sizes import Size
from jaxdepth.kernels import dispatch
from jaxdepth.models.arrays import Arrays, Skeleton
from jaxdepth.models.depth import NetworkSettings
from jaxdepth.runtime import cluster
from jaxdepth.runtime.cache import cache_folder, writable
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.writing import whole_file
from jaxdepth.training.config.schema import Settings

_VERSION = 1  # of what is stored


def with_features(
    sources: Sequence[Samples[Any]], encoder: Skeleton[Any], arrays: Arrays, settings: Settings
) -> list[Samples[Any]]:
    """Each example gains `features_N`. They stay on the disk, for later runs too."""
    device, size = jax.local_devices()[0], (settings.run.height, settings.run.width)

    def encode(arrays: Arrays, image: UInt8[Array, "h w 3"]) -> Arrays:
        maps = encoder.build(arrays)(pair_of(image, settings.run.dtype))
        return {f"features_{level}": x.astype(jnp.float16) for level, x in enumerate(maps)}

    folder = writable(feature_folder(settings.network, arrays, size, settings.run.dtype))
    shapes = jax.eval_shape(encode, arrays, jax.ShapeDtypeStruct((*size, 3), np.uint8))
    check_room(folder, shapes, sum(map(len, sources)), "encoder.cache")
    compiled, one_at_a_time = dispatch.jit(encode, [device]), threading.Lock()
    arrays = jax.device_put(arrays, device)

    def features(image: UInt8[np.ndarray, "h w 3"]) -> dict[str, np.ndarray]:
        if image.shape[:2] != size:
            raise InputError(
                f"It would be cropped from {image.shape[:2]} to {size}, which cached features "
                "cannot follow. Set keep_shape=false, or a size of the images' own shape."
            )
        file = file_of(image, folder)
        with contextlib.suppress(FileNotFoundError, safetensors.SafetensorError):
            return safetensors.numpy.load_file(file)
        with one_at_a_time:
            computed = jax.device_get(compiled(arrays, image))
        with whole_file(file) as draft:
            draft.write_bytes(safetensors.numpy.save(computed))
        return computed

    def cached(examples: Samples[Any]) -> Samples[Any]:
        def read(index: int) -> dict[str, Any]:
            found = examples[index]
            return found | features(found["frames"][1] if "frames" in found else found["image"])

        return Samples(examples.names, read)

    return list(map(cached, sources))


def pair_of(image: UInt8[Array, "h w 3"], dtype: str) -> Float[Array, "2 h w 3"]:
    return (jnp.stack([image, image[:, ::-1]]).astype(jnp.float32) / 255).astype(dtype)


def file_of(image: UInt8[np.ndarray, "h w 3"], folder: Path) -> Path:
    return folder / f"{hashlib.sha256(image.tobytes()).hexdigest()[:32]}.safetensors"


def feature_folder(network: NetworkSettings, arrays: Arrays, size: Size, dtype: str) -> Path:
    digest = hashlib.sha256(repr((_VERSION, network.encoder, dtype)).encode())
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).data)
    digest.update(repr((size, network.is_depth_anything)).encode())
    return cache_folder("features") / digest.hexdigest()[:20]


def check_room(folder: Path, shapes: Mapping[str, Any], count: int, setting: str) -> None:
    """`shapes` are those of what is kept of one example."""
    each = sum(x.dtype.itemsize * math.prod(x.shape) for x in shapes.values())
    missing, free = count - len(list(folder.iterdir())), shutil.disk_usage(folder).free
    if missing * each > free:
        raise InputError(
            f"The features need {missing * each / 1e9:.1f} GB in {folder}, which has "
            f"{free / 1e9:.1f}. Make room, set XDG_CACHE_HOME, or set {setting}=false."
        )
    if cluster.leads():
        print(f"Features are kept in {folder}: {count * each / 1e9:.1f} GB.", file=sys.stderr)
