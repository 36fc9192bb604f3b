"""Monodepth2 (Godard et al., ICCV 2019): ResNet-18 and view synthesis, at the paper's settings."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "steps": 66_350,  # 20 epochs of the 39,810 Eigen-Zhou triplets
            "batch_size": 12,
            "height": 192,
            "width": 640,
            "learning_rate": 1e-4,
            "optimizer": {"schedule": "step"},
            "encoder": {"name": "resnet18"},
            "decoder": {"name": "monodepth2"},
            "pose": {"method": "network"},
            "loss": {"photometric": 1.0, "smoothness": 1.0},
            "augment": {"flip": 0.5, "jitter": 0.5},
        }
    )
