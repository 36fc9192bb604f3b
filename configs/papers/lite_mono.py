"""Lite-Mono (Zhang et al., CVPR 2023): 3 million parameters, at its settings from scratch."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("monodepth2", ["decoder.name=lite_mono"])
    config.steps = 116_112  # 35 epochs
    config.learning_rate = 5e-4  # from its authors' ImageNet weights: 1e-4, for 30 epochs
    config.optimizer.update(schedule="cosine", weight_decay=0.01)
    config.encoder.update(name="lite_mono", weights="random")
    return config
