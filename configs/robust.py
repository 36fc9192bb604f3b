"""Ours, for bad weather: `fast`, with adapters that find the clean frame in a degraded one."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("fast")
    config.height = 128
    config.width = 416
    config.augment.update(degrade=0.5, distort=0.5, adapters_only=True)
    config.loss.update(clean_features=1.0, clean_depth=4.0)
    config.encoder.update(lora=16, frozen=False)
    config.optimizer.encoder_rate = 0.02  # which counts only if you switch the adapters off
    return config
