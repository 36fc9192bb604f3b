"""What a model sees: its features as pictures, and its Retinex split."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt8
from scipy.linalg import eigh

from jaxdepth.formats.images import resize_image, resize_map
from jaxdepth.inference.pictures import to_uint8
from jaxdepth.kernels import dispatch
from jaxdepth.kernels.resampling import resize
from jaxdepth.methods import structure
from jaxdepth.models.arrays import Arrays, Skeleton, arrays_of, assign, under
from jaxdepth.storage.models import model_record, read_all
from jaxdepth.training.config.schema import typed

NAMES = ("structure", "texture", "teacher", "illumination", "reflectance")


def principal_picture(features: Float[np.ndarray, "h w c"]) -> Float[np.ndarray, "h w"]:
    """The paper's Algorithm 1: the first principal component, from its 5th to its 95th percentile.

    A component's sign is arbitrary. Here the bottom is the brighter side, so that pictures repeat.
    """
    pixels = features.reshape(-1, features.shape[-1])
    pixels = pixels - pixels.mean(axis=0)
    _, direction = eigh(pixels.T @ pixels, subset_by_index=[pixels.shape[1] - 1] * 2)
    component = (pixels @ direction).reshape(features.shape[:2])
    if component.mean(axis=1) @ np.arange(len(component)) < 0:
        component = -component
    low, high = np.percentile(component, (5, 95))
    return (np.clip(component, low, high) - low) / (high - low or 1)


class FeaturePainter:
    """`names` lists the pictures that this model has the networks for."""

    def __init__(self, model: Path) -> None:
        recipe, arrays = model_record(model)["settings"], read_all(model)
        # A term or a loss of the user's has no picture, so it need not be at hand.
        recipe["loss"] = {name: recipe["loss"][name] for name in structure.TERMS} | {"labels": 1.0}
        settings, stored = typed(recipe), {name.split(".")[0] for name in arrays}
        networks = settings.objective.networks(nnx.Rngs(0), stored=("depth", "pose"))
        for name in stored.intersection(networks.names):
            assign(getattr(networks, name), under(name, arrays), f"The {name} network of {model}")
        parts = dict(zip(NAMES, ("depth", "texture", "graph", *NAMES[3:]), strict=True))
        self.names = [name for name, part in parts.items() if part in stored]
        self._size, self._arrays = (settings.run.height, settings.run.width), arrays_of(networks)
        skeleton = Skeleton.of(networks)

        def maps(arrays: Arrays, image: UInt8[Array, "h w 3"]) -> Arrays:
            return _maps(skeleton.build(arrays), image[None] / jnp.float32(255), self.names)

        self._maps = dispatch.jit(maps, jax.local_devices()[:1])

    def __call__(
        self, image: UInt8[np.ndarray, "H W 3"]
    ) -> dict[str, UInt8[np.ndarray, "H W ..."]]:
        """Each picture at the image's size. All but the reflectance are grey."""
        size, pictures = (image.shape[0], image.shape[1]), {}
        maps = jax.device_get(self._maps(self._arrays, resize_image(image, self._size)))
        for name, values in maps.items():
            if name == "reflectance":
                pictures[name] = resize_image(to_uint8(values), size)
            else:
                grey = values if name == "illumination" else principal_picture(values)
                pictures[name] = to_uint8(resize_map(grey, size))[..., 0]
        return pictures


def _maps(networks: Any, image: Float[Array, "1 h w 3"], names: Sequence[str]) -> Arrays:
    """Everything at half the input's size, as in training."""
    half = resize(image, image.shape[1] // 2, image.shape[2] // 2)
    features = {"structure": networks.depth.encoder(image)}
    if "texture" in names:
        features["texture"] = networks.texture(half)
    if "teacher" in names:
        features["teacher"] = networks.teacher(image)
    maps = {
        name: jnp.concatenate([resize(x, *half.shape[1:3]) for x in levels], axis=-1)
        for name, levels in features.items()
    }
    if "illumination" in names:
        maps["illumination"] = networks.illumination(features["structure"])
    if "reflectance" in names:
        maps["reflectance"] = networks.reflectance(features["texture"])
    return {name: values[0] for name, values in maps.items()}
