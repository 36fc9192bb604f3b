"""Ours, for accurate metres from few labels: the U-Net on a frozen DINOv2."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("regression")
    config.steps = 5000
    config.batch_size = 4
    config.height = 256
    config.width = 352
    config.learning_rate = 3e-4
    config.dtype = "auto"
    config.eval_every = 1000
    config.checkpoint_every = 1000
    config.optimizer.update(warmup=0.02, weight_decay=0.05)
    config.encoder.name = "dinov2_small"
    config.decoder.update(normalise=False, context=True)
    config.loss.update(name="scaled_si", lam=0.7)
    config.augment.update(jitter=0.5, swap=0.0)
    return config
