"""Making a trained DPT decoder give metres in a new range, with its edges as they are."""

import math

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxdepth.data.sources.synthetic import Synthetic
from jaxdepth.kernels import dispatch
from jaxdepth.models.arrays import Arrays, Skeleton, arrays_of
from jaxdepth.models.decoders.dpt import DptSettings
from jaxdepth.models.depth import DepthNetwork
from jaxdepth.runtime.errors import InputError

_SPREAD = 0.6  # of log depth across an image: between a room's and a street's


def with_new_head(
    network: DepthNetwork, stored: Arrays, old: DptSettings, new: DptSettings
) -> Arrays:
    """The arrays for `network`, which has the settings `new`, from those of a model with `old`.

    The authors start the whole decoder anew for metres. Here its last map stays: high inverse depth
    becomes low log depth, centred on `initial_depth`, and training bends the rest into shape.
    """
    if new.relative and not old.relative:
        raise InputError("A metric model cannot become relative. Set decoder.relative=false.")
    if new.relative:
        return stored
    if not old.relative:
        shift = np.float32(math.log(old.farthest / new.farthest))
        return stored | {"decoder.level": stored["decoder.level"] + shift}

    arrays, skeleton = arrays_of(network) | stored, Skeleton.of(network)

    def logits(arrays: Arrays, images: Float[Array, "b h w 3"]) -> Float[Array, "b h w"]:
        built = skeleton.build(arrays)
        return built.decoder.logits(built.encoder(images))

    # Each relative model has its own range, from about 5 to about 500. Rendered streets show which.
    streets = Synthetic().triplets((224, 224))
    images = np.stack([streets[n]["frames"][1] for n in range(2)]) / np.float32(255)
    seen = np.asarray(dispatch.jit(logits, jax.local_devices()[:1])(arrays, images))
    return arrays | {
        "decoder.conv3.kernel": -arrays["decoder.conv3.kernel"],
        "decoder.conv3.bias": seen.mean() - arrays["decoder.conv3.bias"],
        "decoder.log_gain": jax.device_put(np.log([_SPREAD / max(seen.std(), 1e-6)], dtype="f4")),
    }
