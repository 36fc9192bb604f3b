"""Structure-centric depth (Chen et al., ACCV 2024) on MPViT-small, with the paper's weights."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("monovit")
    config.loss = jaxdepth.recipe("structure_resnet18").loss
    return config
