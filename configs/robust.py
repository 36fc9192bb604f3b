"""Ours, for bad weather: `fast`, whose encoder learns to find the clean frame in a degraded one."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("fast")
    config.augment.update(degrade=0.75, distort=0.75)
    config.loss.clean_features = 1.0
    config.encoder.update(frozen=False, lora=16)
    config.optimizer.encoder_rate = 0.02  # for another encoder, which takes no adapters
    return config
