"""Ours, for the least time to a good model: a light decoder on a frozen DINOv2."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("monodepth2", ["decoder.name=light"])
    config.steps = 200
    config.batch_size = 4
    config.height = 96
    config.width = 320
    config.learning_rate = 5e-4
    config.dtype = "auto"
    config.optimizer.update(schedule="cosine", warmup=0.05)
    config.encoder.update(name="dinov2_small", frozen=True)
    config.decoder.update(width=96, horizon=0.4, bound=1.5)
    config.pose.update(method="alignment", downscale=2)
    config.view_synthesis.levels = 3
    return config
