"""Ours, for the most accurate depth in metres from few labels: the U-Net on DINOv2, fine-tuned."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("regression")
    config.steps = 2000
    config.batch_size = 4
    config.height, config.width = 192, 256
    config.dtype = "auto"
    config.eval_every = config.checkpoint_every = 250
    config.optimizer.update(warmup=0.05, encoder_rate=0.02)
    config.encoder.update(name="dinov2_small", frozen=False)
    config.loss.name = "scaled_si"
    config.augment.update(jitter=0.5, swap=0.0)
    return config
