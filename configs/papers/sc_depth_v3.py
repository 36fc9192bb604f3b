"""SC-Depth V3 (Sun et al., TPAMI 2023): V1, guided by the pseudo-depth of `teacher.model`."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("sc_depth")
    config.loss.depth_smoothness = 0.0
    config.loss.update(normal_matching=0.1, depth_ranking=0.1, normal_ranking=0.1)
    config.teacher.cache = True
    return config
