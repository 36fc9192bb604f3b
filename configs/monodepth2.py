"""Monodepth2 (Godard et al., ICCV 2019): ResNet-18 and view synthesis, at the paper's settings."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "objective": "view_synthesis",
            "steps": 66_350,  # 20 epochs of the 39,810 Eigen-Zhou triplets
            "batch_size": 12,
            "height": 192,
            "width": 640,
            "seed": 0,
            "learning_rate": 1e-4,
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
                "schedule": "step",
                "warmup": 0.0,
                "weight_decay": 0.0,
                "clip_norm": 0.0,
                "encoder_rate": 1.0,
            },
            "encoder": {"name": "resnet18", "weights": "pretrained", "frozen": False},
            "decoder": {
                "name": "monodepth2",
                "min_depth": 0.1,
                "max_depth": 100.0,
                "initial_depth": 1 / 5.005,  # a sigmoid output of one half
            },
            "pose": {
                "method": "network",
                "weights": "pretrained",
                "downscale": 1,
                "rotation_scale": 0.01,
                "translation_scale": 0.01,
            },
            "teacher": {"name": "dinov2_small", "weights": "pretrained"},
            "loss": {
                "photometric": 1.0,
                "smoothness": 1.0,
                "illumination": 0.0,
                "reconstruction": 0.0,
                "orthogonality": 0.0,
                "distillation": 0.0,
            },
            "view_synthesis": {"levels": 1, "automask": True, "pose_only_steps": 0},
            "augment": {"flip": 0.5, "jitter": 0.5, "degrade": 0.0},
            "data": {
                "threads": 8,
                "val_frames": 256,
                "subset": 0,
                "max_unreadable": 50,
                "timeout": 600.0,
                "may_change": False,
            },
        }
    )
