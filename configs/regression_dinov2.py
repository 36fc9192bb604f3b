"""Ours, for the most accurate depth in metres from few labels: the U-Net on DINOv2, fine-tuned."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("regression")
    config.steps = 2500
    config.batch_size = 4
    config.height, config.width = 192, 256
    config.learning_rate = 3e-4
    config.dtype = "auto"
    config.eval_every = config.checkpoint_every = 250
    config.optimizer.update(warmup=0.05, encoder_rate=0.1)
    config.encoder.update(name="dinov2_small", frozen=False)
    config.decoder.normalise = False  # four images give statistics that disturb the scale
    config.loss.update(name="scaled_si", lam=0.5)
    config.augment.update(jitter=0.5, swap=0.0)
    return config
