"""The model that `teacher.model` names: what a run notes of it, its weights, and its answers."""

import contextlib
import hashlib
import threading
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jaxtyping import Array, UInt8

from jaxdepth.data.samples import Samples
from jaxdepth.formats.images import resize_image
from jaxdepth.inference.loading import load
from jaxdepth.kernels import dispatch
from jaxdepth.methods.term import Networks
from jaxdepth.models.arrays import Arrays, Skeleton, arrays_of, assign, under
from jaxdepth.models.encoders.interface import level_at
from jaxdepth.models.encoders.lora import merged
from jaxdepth.runtime.cache import cache_folder, writable
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.writing import whole_file
from jaxdepth.training.config.schema import Settings, network_settings
from jaxdepth.training.feature_cache import check_room, feature_folder, file_of, pair_of

_VERSION = 1  # of the answers that are kept


def describe_teacher(name: str) -> dict[str, Any]:
    model, digest = load(name), hashlib.sha256()
    for _, array in sorted(arrays_of(model.network()).items()):
        digest.update(np.ascontiguousarray(array).data)
    notes = {key: model.record.get(key, {}) for key in ("settings", "kind", "cameras")}
    licence = model.record.get("licence", "")
    return notes | {"licence": licence, "size": [*model.size], "digest": digest.hexdigest()[:20]}


def load_teacher(networks: Networks, name: str) -> None:
    """Checkpoints do not hold it, so it is read again when a run resumes."""
    if "teacher_decoder" not in networks.names:
        raise InputError(
            "No term learns from teacher.model. Set loss.imitation=1, or leave it out."
        )
    arrays = merged(arrays_of(load(name).network()))
    assign(networks.teacher, under("encoder", arrays), f"The encoder of {name}")
    assign(networks.teacher_decoder, under("decoder", arrays), f"The decoder of {name}")


def with_answers(
    sources: Sequence[Samples[Any]], skeleton: Skeleton[Any], frozen: Arrays, settings: Settings
) -> list[Samples[Any]]:
    """Each example gains the teacher's depth and features, for it and for its mirror image.

    They stay on the disk, for later runs too. `skeleton` is that of the run's `Networks`.
    """
    model, dtype, device = (
        settings.objective.settings.teacher_model,
        settings.run.dtype,
        jax.local_devices()[0],
    )
    assert model
    arrays = jax.device_put({k: v for k, v in frozen.items() if k.startswith("teacher")}, device)

    def answer(
        arrays: Arrays, image: UInt8[Array, "h w 3"], features: list[Array] | None
    ) -> Arrays:
        others: dict[str, Any] = dict.fromkeys(skeleton.names)  # which are never called
        networks, both = skeleton.build(others | arrays), pair_of(image, dtype)
        maps = [x.astype(dtype) for x in features] if features else networks.teacher(both)
        return {
            "teacher_inverse_depth": networks.teacher_decoder(maps, both, False).inverse_depth,
            "teacher_features": maps[level_at(networks.teacher, 16)].astype(jnp.float16),
        }

    name = f"{_VERSION}-{settings.teacher['digest']}-{dtype}-{model.size[0]}x{model.size[1]}"
    folder = writable(cache_folder("teachers") / name)
    shapes = jax.eval_shape(answer, arrays, jax.ShapeDtypeStruct((*model.size, 3), np.uint8), None)
    check_room(folder, shapes, sum(map(len, sources)), "teacher.cache")
    # A teacher that trained on cached features finds those of its own training images again.
    network = network_settings(settings.teacher["settings"])
    earlier = (
        feature_folder(network, under("teacher", arrays), model.size, dtype)
        if network.encoder.cache
        else None
    )
    compiled, one_at_a_time = dispatch.jit(answer, [device]), threading.Lock()

    def answers(image: UInt8[np.ndarray, "h w 3"]) -> dict[str, np.ndarray]:
        with contextlib.suppress(FileNotFoundError, safetensors.SafetensorError):
            return safetensors.numpy.load_file(file_of(image, folder))
        features = None
        if earlier and file_of(image, earlier).exists():
            stored = safetensors.numpy.load_file(file_of(image, earlier))
            features = [stored[f"features_{level}"] for level in range(len(stored))]
        with one_at_a_time:
            computed = jax.device_get(compiled(arrays, image, features))
        with whole_file(file_of(image, folder)) as draft:
            draft.write_bytes(safetensors.numpy.save(computed))
        return computed

    def cached(examples: Samples[Any]) -> Samples[Any]:
        def read(index: int) -> dict[str, Any]:
            found = dict(examples[index])
            own = found["frames"][1] if "frames" in found else found["image"]
            image = resize_image(found.pop("teacher_image", own), model.size)
            return found | answers(image)

        return Samples(examples.names, read)

    return list(map(cached, sources))
