"""Robust regression (Lienen et al., ACML 2021): EfficientNet-B0 U-Net, at the paper's settings."""

from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder


def get_config() -> ConfigDict:
    constants = ("c", "alpha", "lam", "fraction", "epsilon", "delta", "relative")
    return ConfigDict(
        {
            "objective": "regression",
            "steps": 15_625,  # 25 epochs of 10,000 images
            "batch_size": 16,
            "height": 224,
            "width": 224,
            "seed": 0,
            "learning_rate": 1e-3,  # the paper searches it
            "dtype": "float32",
            "log_every": 10,
            "eval_every": 1000,
            "checkpoint_every": 1000,
            "start_from": "",
            "accumulate": 1,
            "shard": False,
            "remat": False,
            "profile_steps": 0,
            "term_gradients_every": 0,
            "optimizer": {
                "schedule": "cosine",
                "warmup": 0.0,
                "weight_decay": 0.0,
                "clip_norm": 0.0,
                "encoder_rate": 1.0,
            },
            "encoder": {"name": "efficientnet_b0", "weights": "pretrained", "frozen": True},
            "decoder": {
                "name": "unet",
                "output": "auto",
                "initial_depth": 3.0,
                "normalise": True,
                "context": False,
            },
            "loss": {"name": "osl_l1", **{name: placeholder(float) for name in constants}},
            "noise": {"e": 0.0, "k": 10.0},
            "augment": {"flip": 0.5, "jitter": 1.0, "swap": 0.5},
            "data": {
                "threads": 8,
                "val_frames": 256,
                "holdout": 0,
                "subset": 0,
                "max_unreadable": 50,
                "timeout": 600.0,
                "may_change": False,
            },
        }
    )
