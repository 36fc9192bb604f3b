"""Whether an image is like those that a model learned its metres from.

An image is described by the mean of its coarsest features. The training images lie within some
angle of their own mean, and an image well past that is strange.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

KEY, IMAGES = "training_images", 48  # in a model's record, and the number that it rests on
_FEWEST = 8
_MARGIN = 1.3  # times the distance of the farthest of them


def summary(descriptors: Float[np.ndarray, "n c"]) -> dict[str, Any]:
    """What a record gains. Of too few images, nothing."""
    if len(descriptors) < _FEWEST or not np.isfinite(descriptors).all():
        return {}
    centre = _unit(_unit(descriptors.astype(float)).mean(axis=0)).round(5)
    reach = float(np.max(1 - _unit(descriptors) @ centre))
    return {KEY: {"centre": centre.tolist(), "reach": round(reach, 5)}}


def is_strange(descriptor: Float[np.ndarray, " c"], record: Mapping[str, Any]) -> bool:
    if KEY not in record:
        return False
    return bool(
        1 - _unit(descriptor) @ record[KEY]["centre"] > _MARGIN * record[KEY]["reach"] + 1e-4
    )


def _unit(x: Float[np.ndarray, "*n c"]) -> Float[np.ndarray, "*n c"]:
    return x / (np.linalg.norm(x, axis=-1, keepdims=True) + 1e-12)
