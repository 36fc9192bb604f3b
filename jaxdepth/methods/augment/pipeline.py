"""All the augmentations of a step, in their order: flip, zoom, the user's own, and colour."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxdepth.data.example import Kind, kind_of
from jaxdepth.methods.augment.colour import jitter_frames, jitter_images
from jaxdepth.methods.augment.degradation import degrade
from jaxdepth.methods.augment.distortion import distort
from jaxdepth.methods.augment.geometric import Kinds, flip, zoom
from jaxdepth.methods.randomness import Keys, named_keys, uniform
from jaxdepth.methods.setup import Setup
from jaxdepth.methods.term import Batch
from jaxdepth.models.spec import NetworkSpec
from jaxdepth.runtime.errors import InputError
from jaxdepth.runtime.settings import Fraction, setting

# From one example and a random key to the changed example.
Augmentation = Callable[[dict[str, Array], Array], Mapping[str, Array]]
AUGMENTATIONS: dict[str, Augmentation] = {}  # the user's own, by their keys under `augment.`


@dataclasses.dataclass(frozen=True)
class AugmentSettings:
    """The random changes to each example."""

    group: ClassVar[str] = "augment"

    flip: Fraction = setting(0.5, "The chance of a mirror image.")
    jitter: Fraction = setting(0.5, "The chance of a colour change.")
    swap: Fraction = setting(
        0.0, "The chance that red and blue are exchanged, in single images.", optional=True
    )
    zoom: Fraction = setting(
        0.0,
        "Not a chance: an image is enlarged by up to this fraction, and cropped.",
        optional=True,
    )
    degrade: Fraction = setting(
        0.0,
        "The chance that the student sees [bad light, haze, blur or noise](robustness.md).",
        optional=True,
    )
    distort: Fraction = setting(
        0.0,
        "The chance that it sees [a random filter or field of noise](robustness.md).",
        optional=True,
    )
    adapters_only: bool = setting(
        False,
        "Only the adapters of `encoder.lora` see the degraded and distorted frames. The decoder "
        "learns as it would on a frozen encoder.",
        optional=True,
    )

    @property
    def degrades(self) -> bool:
        """Whether the student sees damaged frames."""
        return bool(self.degrade or self.distort)


class Augmented(NamedTuple):
    """One source's examples, as a step sees them. Float images are in [0, 1]."""

    batch: Batch  # flipped and zoomed, and with `image` for video too
    image: Float[Array, "b h w 3"]  # the target frame, for the losses and the teacher
    recoloured: Float[Array, "b n h w 3"]  # the one or three frames, with their colours changed
    seen: Float[Array, "b h w 3"]  # the recoloured target, maybe degraded: for the student alone
    keys: Keys
    kinds: Kinds  # of the fields in `batch`

    def further_inputs(self, network: NetworkSpec) -> Batch:
        """Return the fields that a network takes beside the image, as float32."""
        inputs = {}
        for name in network.inputs:
            values = self.batch[name]
            is_picture = self.kinds[name] is Kind.IMAGE and values.dtype == jnp.uint8
            inputs[name] = _as_float(values) if is_picture else values.astype(jnp.float32)
        return inputs

    @property
    def recoloured_target(self) -> Float[Array, "b h w 3"]:
        """The target frame with its colours changed, but not degraded."""
        return self.recoloured[:, self.recoloured.shape[1] // 2]


def augment(
    batch: Batch, declared: Kinds, keys: Keys, setup: Setup, custom: Mapping[str, Augmentation]
) -> Augmented:
    """Apply every augmentation to a batch. `declared` has the kinds of the user's own fields."""
    settings = setup.settings(AugmentSettings)
    kinds = {name: kind_of(name, values.ndim - 1, declared) for name, values in batch.items()}
    draws = uniform(named_keys(keys, "flip and colour"), 7)

    batch = flip(batch, kinds, draws[:, 0] < settings.flip)
    if settings.zoom:
        batch = zoom(batch, kinds, named_keys(keys, "zoom"), settings.zoom)
    if "frames" in batch:
        batch["image"] = batch["frames"][:, 1]
        kinds["image"] = Kind.IMAGE
    for name, function in custom.items():
        chance = setup.values[f"augment.{name}"]
        batch = _apply_custom(name, function, batch, kinds, named_keys(keys, name), chance)

    image = _as_float(batch["image"])
    jittered = draws[:, 1] < settings.jitter
    if "frames" in batch:
        frames = batch["frames"].at[:, 1].set(batch["image"]) if custom else batch["frames"]
        amounts = jnp.where(jittered[:, None], 2 * draws[:, 3:] - 1, 0)
        recoloured = jitter_frames(_as_float(frames), amounts)
    else:
        swapped = draws[:, 2] < settings.swap
        recoloured = jitter_images(image, draws[:, 3:], jittered, swapped)[:, None]

    seen = recoloured[:, recoloured.shape[1] // 2]
    if settings.degrade:
        seen = degrade(seen, named_keys(keys, "degrade"), settings.degrade)
    if settings.distort:
        seen = distort(seen, named_keys(keys, "distort"), settings.distort)
    return Augmented(batch, image, recoloured, seen, keys, kinds)


def _as_float(images: Array) -> Array:
    return images.astype(jnp.float32) / 255


def _apply_custom(
    name: str, function: Augmentation, batch: Batch, kinds: Kinds, keys: Keys, chance: float
) -> Batch:
    """Apply a user's augmentation to each example with this chance. It sees images in [0, 1]."""
    images = {
        field for field in batch if kinds[field] is Kind.IMAGE and batch[field].dtype == jnp.uint8
    }

    def apply(example: Batch, key: Array) -> Batch:
        choice_key, own_key = jax.random.split(key)
        given = example | {field: _as_float(example[field]) for field in images}
        changed = dict(function(dict(given), own_key))
        _check_same_fields(name, example, changed)
        if "frames" in given and changed["image"] is given["image"]:
            changed["image"] = changed["frames"][1]
        for field in images:
            if changed[field].dtype != jnp.uint8:
                changed[field] = jnp.round(255 * jnp.clip(changed[field], 0, 1))
        chosen = jax.random.uniform(choice_key) < chance
        return {
            field: jnp.where(chosen, changed[field].astype(values.dtype), values)
            for field, values in example.items()
        }

    return jax.vmap(apply)(batch, keys)


def _check_same_fields(name: str, example: Batch, changed: Batch) -> None:
    for field in sorted(example.keys() | changed.keys()):
        if field not in example or field not in changed:
            verb = "adds" if field in changed else "drops"
            raise InputError(
                f"The augmentation {name} {verb} the field '{field}'. It must return the fields "
                "that it is given: write `example | {...}`."
            )
        if jnp.shape(changed[field]) != example[field].shape:
            raise InputError(
                f"The augmentation {name} changes the shape of '{field}' from "
                f"{example[field].shape} to {jnp.shape(changed[field])}. It must keep it."
            )
