"""RoboDepth's summary scores: DEE, mCE and mRR (docs/robustness.md)."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jaxdepth.evaluation.corruptions.suite import SEVERITIES

# Corruption -> severity, as text -> scores.
Cells = Mapping[str, Mapping[str, Mapping[str, Any]]]

# The published DEE of Monodepth2 (ResNet-18, 640 x 192) on KITTI-C, averaged over the severities.
BASELINE_DEE = {
    **{"brightness": 0.130, "dark": 0.280, "fog": 0.155, "frost": 0.277, "snow": 0.511},
    **{"contrast": 0.187, "defocus_blur": 0.244, "glass_blur": 0.242, "motion_blur": 0.216},
    **{"zoom_blur": 0.201, "elastic_transform": 0.129, "color_quant": 0.193},
    **{"gaussian_noise": 0.384, "impulse_noise": 0.389, "shot_noise": 0.340, "iso_noise": 0.388},
    **{"pixelate": 0.145, "jpeg_compression": 0.196},
}


def dee(scores: Mapping[str, float]) -> float:
    """The depth estimation error, which weighs AbsRel and delta1 alike."""
    return (scores["abs_rel"] - scores["delta1"] + 1) / 2


def summarise(clean: Mapping[str, float], cells: Cells, seen: Collection[str]) -> dict[str, Any]:
    """`mce` and `mrr` of all cells. If training imitated some corruptions, of each part too."""

    def part(names: list[str]) -> dict[str, Any]:
        errors = np.array([np.mean([dee(c) for c in cells[name].values()]) for name in names])
        abs_rel = [np.mean([c["abs_rel"] for c in cells[name].values()]) for name in names]
        return {
            "corruptions": names,
            "abs_rel": float(np.mean(abs_rel)),
            "mce": 100 * float(np.mean(errors / [BASELINE_DEE[name] for name in names])),
            # Unaligned depth can have a clean DEE of 1 or more, which leaves nothing to keep.
            "mrr": 100 * float(1 - errors.mean()) / (1 - dee(clean)) if dee(clean) < 1 else None,
        }

    whole = part(list(cells))
    groups = {
        "seen": [name for name in cells if name in seen],
        "unseen": [name for name in cells if name not in seen],
    }
    return {
        "mce": whole["mce"],
        "mrr": whole["mrr"],
        "corrupted_abs_rel": whole["abs_rel"],
        "full_suite": sum(map(len, cells.values())) == len(BASELINE_DEE) * len(SEVERITIES),
        **{group: part(names) for group, names in groups.items() if seen and names},
    }
