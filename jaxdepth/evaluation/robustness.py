"""RoboDepth's summary scores: DEE, mCE and mRR. docs/robustness.md defines them."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jaxdepth.evaluation.corruptions.suite import SEVERITIES

# Scores by corruption, and then by severity as text.
CorruptedScores = Mapping[str, Mapping[str, Mapping[str, Any]]]

# The published DEE of Monodepth2 (ResNet-18, 640 x 192) on KITTI-C, averaged over the severities.
BASELINE_DEE = {
    "brightness": 0.130,
    "dark": 0.280,
    "fog": 0.155,
    "frost": 0.277,
    "snow": 0.511,
    "contrast": 0.187,
    "defocus_blur": 0.244,
    "glass_blur": 0.242,
    "motion_blur": 0.216,
    "zoom_blur": 0.201,
    "elastic_transform": 0.129,
    "color_quant": 0.193,
    "gaussian_noise": 0.384,
    "impulse_noise": 0.389,
    "shot_noise": 0.340,
    "iso_noise": 0.388,
    "pixelate": 0.145,
    "jpeg_compression": 0.196,
}


def dee(scores: Mapping[str, float]) -> float:
    """Return the depth estimation error, which weighs AbsRel and delta1 alike."""
    return (scores["abs_rel"] - scores["delta1"] + 1) / 2


def summarise(
    clean: Mapping[str, float], corrupted: CorruptedScores, seen: Collection[str]
) -> dict[str, Any]:
    """Return the summary scores over all conditions.

    `seen` names the corruptions that the model's training imitated. If there are any, the result
    also summarises those under "seen", and the others under "unseen".
    """
    overall = _summarise_group(clean, corrupted, list(corrupted))
    conditions = sum(len(by_severity) for by_severity in corrupted.values())
    summary = {
        "mce": overall["mce"],
        "mrr": overall["mrr"],
        "corrupted_abs_rel": overall["abs_rel"],
        "full_suite": conditions == len(BASELINE_DEE) * len(SEVERITIES),
    }
    groups = {
        "seen": [name for name in corrupted if name in seen],
        "unseen": [name for name in corrupted if name not in seen],
    }
    for group, names in groups.items():
        if seen and names:
            summary[group] = _summarise_group(clean, corrupted, names)
    return summary


def _summarise_group(
    clean: Mapping[str, float], corrupted: CorruptedScores, names: list[str]
) -> dict[str, Any]:
    """Return the mean AbsRel, mCE and mRR of some corruptions. Each of them counts once."""
    errors = []
    abs_rels = []
    for name in names:
        by_severity = corrupted[name].values()
        errors.append(np.mean([dee(scores) for scores in by_severity]))
        abs_rels.append(np.mean([scores["abs_rel"] for scores in by_severity]))
    baseline_errors = [BASELINE_DEE[name] for name in names]
    # Unaligned depth can have a clean DEE of 1 or more. Its resilience is then undefined.
    mrr = None
    if dee(clean) < 1:
        mrr = 100 * float(1 - np.mean(errors)) / (1 - dee(clean))
    return {
        "corruptions": names,
        "abs_rel": float(np.mean(abs_rels)),
        "mce": 100 * float(np.mean(np.divide(errors, baseline_errors))),
        "mrr": mrr,
    }
