"""Starting a run from a stored model that has the same decoder."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from jaxdepth.models.arrays import Arrays
from jaxdepth.runtime.errors import InputError

if TYPE_CHECKING:
    from jaxdepth.models.network import DepthNetwork

# Gives a few typical images, as RGB in [0, 1]. It is called only if they are needed.
Images = Callable[[], Float[np.ndarray, "b h w 3"]]
Transfer = Callable[["DepthNetwork", Arrays, Any, Any, Images, str], Arrays]


def transfer_unchanged(
    network: "DepthNetwork",
    arrays: Arrays,
    old_settings: Any,
    new_settings: Any,
    images: Images,
    source: str,
) -> Arrays:
    """Return the stored arrays as they are, provided that the decoder's settings are the same.

    Equal shapes are not enough, because the settings say what the decoder's outputs mean.

    Args:
        network: the new run's network.
        arrays: those of the stored depth network, with any adapters merged.
        old_settings: the stored decoder's settings.
        new_settings: the new decoder's.
        images: gives images to try the network on.
        source: the stored model's name, for messages.
    """
    new_values = dataclasses.asdict(new_settings)
    needed = [
        f"decoder.{key}={value}"
        for key, value in dataclasses.asdict(old_settings).items()
        if new_values[key] != value
    ]
    if needed:
        raise InputError(
            f"To start from {source}, set {' '.join(needed)}. Or set start_parts=encoder, for a "
            "new decoder."
        )
    return arrays
