"""Ours, for the most accurate metres from few labels: DINOv2-large's features, computed once."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("regression_dinov2")
    config.steps = 2000
    config.eval_every = 2000
    config.checkpoint_every = 2000
    config.learning_rate = 1.5e-4
    config.optimizer.warmup = 0.05
    config.height = 210
    config.width = 280
    config.encoder.update(name="dinov2_large", cache=True)
    config.augment.jitter = 0.0
    return config
