"""A further term for view synthesis: the top of the image should be far away.

jaxdepth train examples/custom_term.py --data synthetic --workdir run loss.sky=0.02
"""

from jaxtyping import Array, Float
from ml_collections import ConfigDict

import jaxdepth


def sky(inverse_depth: Float[Array, "b h w"], image: Float[Array, "b H W 3"]) -> Float[Array, " b"]:
    top = inverse_depth[:, : inverse_depth.shape[1] // 8]
    return top.mean((1, 2)) / inverse_depth.mean((1, 2))


def get_config() -> ConfigDict:
    jaxdepth.extend.add_term("sky", sky)
    config = jaxdepth.recipe("fast")
    config.loss.sky = 0.01
    return config
