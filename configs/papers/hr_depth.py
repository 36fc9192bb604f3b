"""HR-Depth (Lyu et al., AAAI 2021): Monodepth2's training, for a decoder of nested skips."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    return jaxdepth.recipe("monodepth2", ["decoder.name=hr_depth"])
