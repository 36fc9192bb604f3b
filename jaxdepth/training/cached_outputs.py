"""The outputs of frozen networks, computed once for each image and for its mirror image.

They stay in the cache folder, for later runs too: an encoder's features under `encoder.cache`, and
a teacher's depth and features under `teacher.cache`.
"""

import contextlib
import hashlib
import math
import shutil
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jaxtyping import Array, Float, UInt8

from jaxdepth.data.example import MIRRORED, Example, Kind
from jaxdepth.data.source import Source, mapped
from jaxdepth.formats.images import resize_image
from jaxdepth.formats.sizes import Size
from jaxdepth.kernels import dispatch
from jaxdepth.methods.providers.teacher import CACHED_DEPTH, CACHED_FEATURES
from jaxdepth.methods.setup import Setup
from jaxdepth.models.arrays import Arrays, Skeleton, under
from jaxdepth.models.encoders.interface import level_at
from jaxdepth.models.network import DepthNetwork
from jaxdepth.models.spec import NetworkSpec
from jaxdepth.runtime import cluster
from jaxdepth.runtime.cache import cache_entry, cached
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.logs import get_logger
from jaxdepth.runtime.writing import whole_file
from jaxdepth.training.origins import digest_of

log = get_logger(__name__)
Image = UInt8[np.ndarray, "h w 3"]
Pairs = dict[str, np.ndarray]  # each array has two rows: for an image, and for its mirror image

_VERSION = 2  # of what is stored


def kinds_of_cached_fields(levels: int) -> dict[str, Kind]:
    """Return the kinds of the fields that the caches add, for an encoder with so many maps."""
    features = {f"features_{level}": Kind.DENSE_MAP for level in range(levels)}
    return features | {CACHED_DEPTH: Kind.DEPTH, CACHED_FEATURES: Kind.DENSE_MAP}


def with_cached_outputs(
    sources: Sequence[Source],
    setup: Setup,
    student: Skeleton[DepthNetwork],
    teacher: Skeleton[Any] | None,
    frozen: Arrays,
) -> list[Source]:
    """Return the sources, with whatever the settings compute once added to each example."""
    count = sum(map(len, sources))
    if teacher and _caches_teacher(setup):
        arrays = cluster.whole(under("teacher", frozen))
        add_depth = _teacher_adder(setup, teacher, arrays, count)
        sources = [mapped(source, add_depth) for source in sources]
    if setup.encoder.cache:
        arrays = cluster.whole(under("depth.encoder", frozen))
        add_features = _feature_adder(setup, student, arrays, count)
        sources = [mapped(source, add_features) for source in sources]
    return list(sources)


def _caches_teacher(setup: Setup) -> bool:
    """Return whether to cache. A random crop is new each time, and a further input may be."""
    if setup.teacher is None or not setup.values["teacher.cache"]:
        return False
    return not (setup.values["keep_shape"] or setup.teacher.network.inputs)


class _Store:
    """A folder with one file for each image, which a compiled function fills on demand."""

    def __init__(self, folder: Path, function: Callable[..., Arrays], arrays: Arrays) -> None:
        device = jax.local_devices()[0]
        self._folder = folder
        self._function = function
        self._compiled = dispatch.jit(function, [device])
        self._arrays = jax.device_put(arrays, device)
        self._one_at_a_time = threading.Lock()

    def get(self, image: Image, *further: Any) -> Pairs:
        """Return the function's outputs for an image, from its file if there is one."""
        outputs = _read(self._folder, image)
        if outputs is None:
            with self._one_at_a_time:
                outputs = jax.device_get(self._compiled(self._arrays, image, *further))
            with whole_file(_file_of(self._folder, image)) as draft:
                draft.write_bytes(safetensors.numpy.save(outputs))
        return outputs

    def check_room(self, size: Size, count: int, setting: str) -> None:
        """Refuse to start if the disk cannot hold the outputs for `count` images."""
        image = jax.ShapeDtypeStruct((*size, 3), np.uint8)
        shapes = jax.eval_shape(self._function, self._arrays, image)
        bytes_each = sum(shape.dtype.itemsize * math.prod(shape.shape) for shape in shapes.values())
        needed = bytes_each * (count - len(list(self._folder.iterdir())))
        free = shutil.disk_usage(self._folder).free
        if needed > free:
            raise InputError(
                f"The features need {needed / 1e9:.1f} GB in {self._folder}, which has "
                f"{free / 1e9:.1f}. Make room, set XDG_CACHE_HOME, or set {setting}=false."
            )
        log.info(f"Features are kept in {self._folder}: {count * bytes_each / 1e9:.1f} GB.")


def _feature_adder(
    setup: Setup, skeleton: Skeleton[DepthNetwork], encoder_arrays: Arrays, count: int
) -> Callable[[Example], Example]:
    def encode(encoder_arrays: Arrays, image: UInt8[Array, "h w 3"]) -> Arrays:
        arrays: dict[str, Any] = dict.fromkeys(skeleton.names)  # the decoder is never called
        arrays |= {f"encoder.{name}": array for name, array in encoder_arrays.items()}
        maps = skeleton.build(arrays).encode({"image": _with_mirror_image(image, setup.dtype)})
        return {f"features_{n}": level.astype(jnp.float16) for n, level in enumerate(maps)}

    key = _feature_key(setup.network, encoder_arrays, setup.size, setup.dtype)
    store = _Store(cached("features", key, lambda folder: None), encode, encoder_arrays)
    store.check_room(setup.size, count, "encoder.cache")

    def add_features(example: Example) -> Example:
        if example.image.shape[:2] != setup.size:
            raise InputError(
                f"It would be cropped from {example.image.shape[:2]} to {setup.size}, which cached "
                "features cannot follow. Set keep_shape=false, or a size of the images' own shape."
            )
        return _with_pairs(example, store.get(example.image))

    return add_features


def _teacher_adder(
    setup: Setup, skeleton: Skeleton[DepthNetwork], arrays: Arrays, count: int
) -> Callable[[Example], Example]:
    assert setup.teacher
    spec, size, _ = setup.teacher

    def teach(
        arrays: Arrays, image: UInt8[Array, "h w 3"], features: Pairs | None = None
    ) -> Arrays:
        network = skeleton.build(arrays)
        inputs: dict[str, Any] = {"image": _with_mirror_image(image, setup.dtype)}
        if features:
            inputs["features"] = [features[f"features_{n}"] for n in range(len(features))]
        outputs = network(inputs)
        at_stride_16 = outputs["features"][level_at(network, 16)]
        return {CACHED_DEPTH: outputs["depth"], CACHED_FEATURES: at_stride_16.astype(jnp.float16)}

    key = (_VERSION, spec.to_json(), digest_of(arrays), size, setup.dtype)
    store = _Store(cached("teachers", key, lambda folder: None), teach, arrays)
    store.check_room(size, count, "teacher.cache")
    # A teacher that trained on cached features finds those of its own training images again.
    earlier = cache_entry(
        "features", _feature_key(spec, under("encoder", arrays), size, setup.dtype)
    )

    def add_depth(example: Example) -> Example:
        image = resize_image(example.get("teacher_image", example.image), size)
        return _with_pairs(
            example.without("teacher_image"), store.get(image, _read(earlier, image))
        )

    return add_depth


def _feature_key(spec: NetworkSpec, encoder_arrays: Arrays, size: Size, dtype: str) -> object:
    options = sorted(spec.family.encoder_options.items())
    encoder = (spec.encoder, spec.architecture, options, digest_of(encoder_arrays))
    return _VERSION, encoder, tuple(size), dtype


def _with_mirror_image(image: UInt8[Array, "h w 3"], dtype: str) -> Float[Array, "2 h w 3"]:
    return (jnp.stack([image, image[:, ::-1]]).astype(jnp.float32) / 255).astype(dtype)


def _with_pairs(example: Example, pairs: Mapping[str, np.ndarray]) -> Example:
    fields = {}
    for name, (plain, mirrored) in pairs.items():
        fields[name] = plain
        fields[name + MIRRORED] = mirrored
    return example.with_fields(fields, kinds_of_cached_fields(len(pairs)))


def _file_of(folder: Path, image: Image) -> Path:
    return folder / f"{hashlib.sha256(image.tobytes()).hexdigest()[:32]}.safetensors"


def _read(folder: Path, image: Image) -> Pairs | None:
    with contextlib.suppress(FileNotFoundError, safetensors.SafetensorError):
        return safetensors.numpy.load_file(_file_of(folder, image))
    return None
