"""Detecting images that are unlike those from which a model learned its metres.

An image's descriptor is the mean of its coarsest features. The training images' descriptors lie
within some angle of their own mean. An image well past that angle is out of distribution.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxdepth.inference.model import Model

IMAGES = 48  # the number of training images to measure
_FEWEST_IMAGES = 8
_MARGIN = 1.3  # times the distance of the farthest training image


def image_statistics(
    model: Model, images: Iterable[np.ndarray | Mapping[str, Any]]
) -> dict[str, Any]:
    """Describe the training images, for `ModelSpec.image_statistics`.

    Each of `images` is uint8 RGB, or an example with "image" and the network's further inputs.
    The result is JSON: "centre" is the mean direction of the descriptors, and "reach" is the cosine
    distance of the farthest one. It is empty if there are too few images, or any is not finite.
    """
    examples = (image if isinstance(image, Mapping) else {"image": image} for image in images)
    descriptors = np.array([result["descriptor"] for result in model.run(examples)], float)
    if len(descriptors) < _FEWEST_IMAGES or not np.isfinite(descriptors).all():
        return {}
    directions = _normalise(descriptors)
    centre = _normalise(directions.mean(axis=0)).round(5)
    reach = float(np.max(1 - directions @ centre))
    return {"centre": centre.tolist(), "reach": round(reach, 5)}


def is_out_of_distribution(
    descriptor: Float[np.ndarray, " c"], statistics: Mapping[str, Any] | None
) -> bool:
    """Return whether an image is unlike the training images. Without statistics, none is."""
    if not statistics:
        return False
    distance = 1 - _normalise(descriptor) @ np.asarray(statistics["centre"])
    return bool(distance > _MARGIN * statistics["reach"] + 1e-4)


def _normalise(vectors: Float[np.ndarray, "*n c"]) -> Float[np.ndarray, "*n c"]:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)
