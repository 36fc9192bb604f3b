"""Which differences are real: a paired bootstrap over seeds and scenes."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

_DRAWS = 4000


def scenes_of(names: Sequence[str]) -> Int[np.ndarray, " frames"]:
    """A drive or a folder is one scene. If that makes only one, each frame is its own."""
    folders = [re.sub(r"( \d+( [lr])?|/?[^/ ]*)$", "", name, count=1) for name in names]
    found, scenes = np.unique(folders, return_inverse=True)
    return scenes if len(found) > 1 else np.arange(len(names))


def paired_interval(
    errors: Float[np.ndarray, "seeds frames"],
    baseline: Float[np.ndarray, "other_seeds frames"],
    scenes: Int[np.ndarray, " frames"],
) -> tuple[float, float]:
    """Of 95%, for the mean of `errors` less that of `baseline`.

    Both meet the same draw of scenes, and if they have as many seeds, the same draw of those.
    """
    rng, count = np.random.default_rng(0), scenes.max() + 1
    drawn = rng.multinomial(count, np.full(count, 1 / count), _DRAWS)
    frames, means = drawn @ np.bincount(scenes), []
    for each in (errors, baseline):
        rng = np.random.default_rng(len(each))
        seeds = rng.multinomial(len(each), np.full(len(each), 1 / len(each)), _DRAWS) / len(each)
        sums = np.stack([np.bincount(scenes, row) for row in each])
        means.append(np.sum(seeds @ sums * drawn, axis=1) / frames)
    low, high = np.percentile(means[0] - means[1], (2.5, 97.5))
    return float(low), float(high)
