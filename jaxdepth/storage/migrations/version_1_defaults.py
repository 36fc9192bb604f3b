"""The defaults of format 1, which give their values to the keys that a stored record lacks.

These tables are frozen. They must never follow a change to today's defaults.
"""

from typing import Any

# Every key but those under `loss.`, and those of one decoder.
SETTINGS: dict[str, Any] = {
    "objective": "view_synthesis",
    "steps": 1000,
    "batch_size": 4,
    "accumulate": 1,
    "learning_rate": 1e-4,
    "seed": 0,
    "height": 0,
    "width": 0,
    "pixels": 55296,
    "keep_shape": False,
    "dtype": "float32",
    "remat": False,
    "shard": False,
    "start_from": "",
    "start_parts": "auto",
    "log_every": 10,
    "eval_every": 1000,
    "checkpoint_every": 1000,
    "term_gradients_every": 0,
    "profile_steps": 0,
    "augment": {
        "flip": 0.5,
        "jitter": 0.5,
        "swap": 0.0,
        "zoom": 0.0,
        "degrade": 0.0,
        "distort": 0.0,
        "adapters_only": False,
    },
    "data": {
        "subset": 0,
        "holdout": 0,
        "val_frames": 256,
        "video_examples": 0,
        "threads": 8,
        "workers": 0,
        "timeout": 600.0,
        "max_unreadable": 50,
        "may_change": False,
        "tracker": "numpy",  # a record without this key dates from when it was the only tracker
    },
    "decoder": {"name": "monodepth2"},
    "encoder": {
        "name": "resnet18",
        "weights": "pretrained",
        "architecture": "",
        "frozen": False,
        "lora": 0,
        "cache": False,
    },
    "flow": {"interval": 1.0},
    "noise": {"e": 0.0, "k": 10.0},
    "optimizer": {
        "schedule": "step",
        "warmup": 0.0,
        "weight_decay": 0.0,
        "clip_norm": 0.0,
        "encoder_rate": 1.0,
        "decoder_rate": 1.0,
        "scale_rate": 30.0,
        "encoder_learning_rate": 0.0,
    },
    "pose": {
        "method": "network",
        "network": "monodepth2",
        "weights": "pretrained",
        "downscale": 1,
        "rotation_scale": 0.01,
        "translation_scale": 0.01,
    },
    "teacher": {"name": "dinov2_small", "weights": "pretrained", "model": "", "cache": False},
    "view_synthesis": {"automask": True, "levels": 1, "pose_only_steps": 0},
}

LOSS: dict[str, Any] = {
    # The loss on labels, and its constants. None stands for that loss's own value.
    "name": "l1",
    "alpha": None,
    "c": None,
    "delta": None,
    "epsilon": None,
    "fraction": None,
    "lam": None,
    "relative": None,
    # The weights that followed the starting model unless they were set.
    "hold": None,
    "hold_scale": None,
    # The other weights.
    "clean_depth": 0.0,
    "clean_features": 0.0,
    "depth_consistency": 0.0,
    "depth_ranking": 0.0,
    "depth_smoothness": 0.0,
    "distillation": 0.0,
    "flow": 0.0,
    "gradient_matching": 0.0,
    "illumination": 0.0,
    "imitation": 0.0,
    "labels": 0.0,
    "metres": 0.0,
    "normal_matching": 0.0,
    "normal_ranking": 0.0,
    "orthogonality": 0.0,
    "photometric": 0.0,
    "reconstruction": 0.0,
    "smoothness": 0.0,
    "tracks": 0.0,
    "two_way_photometric": 0.0,
    "velocity": 0.0,
}

# The weights that the key `objective` chose, in a recipe that did not state them.
WEIGHTS_BY_OBJECTIVE = {
    "view_synthesis": {"photometric": 1.0, "smoothness": 1.0},
    "regression": {"labels": 1.0},
}

_SIGMOID = {"min_depth": 0.1, "max_depth": 100.0, "initial_depth": 1 / 5.005}
DECODERS: dict[str, dict[str, Any]] = {
    "monodepth2": _SIGMOID | {"bilinear": False, "scales": 4},
    "monovit": _SIGMOID,
    "hr_depth": _SIGMOID,
    "lite_mono": _SIGMOID,
    "packnet": {},
    "light": {"width": 96, "horizon": 0.4, "bound": 1.5},
    "scaled": {"width": 96, "bound": 3.0, "ground": 0.0, "dense_scale": False},
    "mobile": {"width": 128, "initial_depth": 3.0},
    "unet": {"output": "auto", "initial_depth": 3.0, "normalise": True, "context": False},
    "dpt": {
        "relative": False,
        "max_depth": 0.0,
        "initial_depth": 3.0,
        "neck": "",
        "fusion": 0,
        "head": 32,
    },
}
