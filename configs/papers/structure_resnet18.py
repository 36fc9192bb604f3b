"""Structure-centric depth (Chen et al., ACCV 2024) on ResNet-18, with the paper's loss weights."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("monodepth2")
    config.loss.illumination = 0.1
    config.loss.reconstruction = 0.1
    config.loss.orthogonality = 0.001
    config.loss.distillation = 0.001
    return config
