"""Depth Anything V2 (Yang et al., NeurIPS 2024): fine-tunes `start_from` to metres, on labels."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("regression", ["decoder.name=dpt", "loss.name=scaled_si"])
    config.steps = 2000
    config.batch_size = 4
    config.height = 518
    config.width = 518
    config.keep_shape = True
    config.learning_rate = 5e-5
    config.dtype = "auto"
    config.eval_every = 500
    config.checkpoint_every = 500
    config.optimizer.update(warmup=0.02, weight_decay=0.01, encoder_rate=0.1, scale_rate=200.0)
    config.encoder.update(name="dinov2_small", frozen=False)
    config.loss.lam = 0.5
    config.augment.update(jitter=0.0, swap=0.0)
    return config
