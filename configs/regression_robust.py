"""Ours, for metres in bad weather: `regression_dinov2`, adapted to degraded images."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("regression_dinov2")
    config.augment.degrade = 0.75
    config.encoder.lora = 16
    config.loss.clean_features = 3.0
    return config
