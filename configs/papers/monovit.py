"""MonoViT (Zhao et al., 3DV 2022): MPViT-small and view synthesis, at the paper's settings."""

from ml_collections import ConfigDict

import jaxdepth


def get_config() -> ConfigDict:
    config = jaxdepth.recipe("monodepth2")
    config.encoder.name = "mpvit_small"
    config.decoder.name = "monovit"
    config.optimizer.update(schedule="exponential", encoder_rate=0.5, weight_decay=0.01)
    return config
