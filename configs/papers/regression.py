"""Robust regression (Lienen et al., ACML 2021): EfficientNet-B0 U-Net, at the paper's settings."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "steps": 15_625,  # 25 epochs of 10,000 images
            "batch_size": 16,
            "height": 224,
            "width": 224,
            "learning_rate": 1e-3,  # the paper searches it
            "optimizer": {"schedule": "cosine"},
            "encoder": {"name": "efficientnet_b0", "frozen": True},
            "decoder": {"name": "unet"},
            "loss": {"labels": 1.0, "name": "osl_l1"},
            "augment": {"flip": 0.5, "jitter": 1.0, "swap": 0.5},
        }
    )
