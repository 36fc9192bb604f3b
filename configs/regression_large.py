"""Ours, for the most accurate metres from few labels: DINOv2-large's features, computed once."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("regression_dinov2")
    config.eval_every = config.checkpoint_every = 2500
    config.encoder.update(name="dinov2_large", cache=True)
    config.augment.jitter = 0.0
    return config
