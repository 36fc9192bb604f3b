"""Ours, for bad weather: `fast` with the structure terms, and degraded frames for the student."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("fast")
    config.steps = 400
    config.loss = jaxdepth.recipe("structure_resnet18").loss
    config.augment.degrade = 0.75
    # The structure terms act on the encoder, so it has to learn.
    config.encoder.frozen = False
    config.optimizer.encoder_rate = 0.02
    return config
