"""Tell which differences are real, by a paired bootstrap over seeds and scenes."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

_DRAWS = 4000
# What tells the frames of one scene apart: KITTI's " NUMBER SIDE", or a file's name.
_FRAME_PART = re.compile(r"( \d+( [lr])?|/?[^/ ]*)$")


def scenes_of(names: Sequence[str]) -> Int[np.ndarray, " frames"]:
    """Return the number of each frame's scene, which is its drive or its folder.

    If all the frames lie in one, each frame counts as a scene.
    """
    folders = [_FRAME_PART.sub("", name, count=1) for name in names]
    distinct, scenes = np.unique(folders, return_inverse=True)
    return scenes if len(distinct) > 1 else np.arange(len(names))


def paired_interval(
    errors: Float[np.ndarray, "seeds frames"],
    baseline: Float[np.ndarray, "other_seeds frames"],
    scenes: Int[np.ndarray, " frames"],
) -> tuple[float, float]:
    """Return a 95% interval for the mean of `errors` minus the mean of `baseline`.

    Both get the same draws of scenes. If they have equally many seeds, they get the same draws of
    those too.
    """
    scene_counts = _draw_counts(scenes.max() + 1, seed=0)
    means = _resampled_means(errors, scenes, scene_counts)
    baseline_means = _resampled_means(baseline, scenes, scene_counts)
    low, high = np.percentile(means - baseline_means, (2.5, 97.5))
    return float(low), float(high)


def _draw_counts(count: int, seed: int) -> Int[np.ndarray, "draws count"]:
    """Resample `count` items with replacement. Return how often each draw picks each item."""
    return np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), _DRAWS)


def _resampled_means(
    errors: Float[np.ndarray, "seeds frames"],
    scenes: Int[np.ndarray, " frames"],
    scene_counts: Int[np.ndarray, "draws scenes"],
) -> Float[np.ndarray, " draws"]:
    """Return the mean error over the frames and the seeds of each draw."""
    seeds = len(errors)
    seed_weights = _draw_counts(seeds, seed=seeds) / seeds
    scene_sums = np.stack([np.bincount(scenes, weights=row) for row in errors])
    frame_counts = scene_counts @ np.bincount(scenes)
    return np.sum((seed_weights @ scene_sums) * scene_counts, axis=1) / frame_counts
