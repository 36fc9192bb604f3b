"""The `synthetic` data set: short drives through rendered streets, each street used once."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxdepth.data.contents import Contents
from jaxdepth.data.samples import Labelled, Samples, Scoring, Triplet
from jaxdepth.data.sources.scene import random_street, render
from jaxdepth.formats.cameras import Camera, Capture
from jaxdepth.formats.sizes import Size
from jaxdepth.runtime.errors import unknown

_STREETS = {"train": range(512), "val": range(1000, 1016), "test": range(2000, 2032)}
_LABELLED_SIZE = (128, 384)


def camera_for(size: Size) -> Float[np.ndarray, "3 3"]:
    """The same view at any size: 90 degrees across, and a third as high as it is wide."""
    height, width = size
    rows = [[width / 2, 0, (width - 1) / 2], [0, 1.5 * height, (height - 1) / 2], [0, 0, 1]]
    return np.array(rows, np.float32)


def drive(rng: np.random.Generator) -> Float[np.ndarray, "3 4 4"]:
    """`world_from_camera` at three moments: forward, with a drift and a slight turn."""
    heading, turn = rng.uniform(-0.25, 0.25), rng.uniform(-0.01, 0.01)
    velocity = np.array([rng.uniform(-0.05, 0.05), 0, rng.uniform(0.4, 0.6)])
    poses = np.tile(np.eye(4), (3, 1, 1))
    for pose, time in zip(poses, (-1, 0, 1), strict=True):
        cos, sin = np.cos(heading + turn * time), np.sin(heading + turn * time)
        pose[:3, :3] = [[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]]
        pose[:3, 3] = pose[:3, :3] @ velocity * time
    return poses


class Synthetic:
    """Needs no files. The splits share no street."""

    scoring = Scoring(max_depth=80.0, align="none")

    def triplets(self, size: Size) -> Samples[Triplet]:
        @functools.cache
        def read(index: int) -> Triplet:
            rng, camera = np.random.default_rng(_STREETS["train"][index]), camera_for(size)
            scene = random_street(rng)
            frames = [render(scene, camera, pose, size)[0] for pose in drive(rng)]
            return {"frames": np.stack(frames), "camera": camera}

        return Samples([f"street {seed}" for seed in _STREETS["train"]], read)

    def frame_size(self) -> Size:
        return _LABELLED_SIZE

    def capture(self, size: Size) -> Capture:
        return Capture({"synthetic": Camera(camera_for(_LABELLED_SIZE), _LABELLED_SIZE, "given")})

    def contents(self) -> Contents:
        return {}

    def labelled(self, split: str) -> Samples[Labelled]:
        if split not in _STREETS:
            raise unknown("split", split, _STREETS)

        @functools.cache
        def read(index: int) -> Labelled:
            rng = np.random.default_rng(_STREETS[split][index])
            scene, camera = random_street(rng), camera_for(_LABELLED_SIZE)
            return Labelled(*render(scene, camera, drive(rng)[1], _LABELLED_SIZE))

        return Samples([f"street {seed}" for seed in _STREETS[split]], read)

    def has_labels(self, split: str) -> bool:
        return split in _STREETS

    def inspect(self) -> dict[str, Any]:
        counts = {split: len(seeds) for split, seeds in _STREETS.items()}
        return {
            "frames": 3 * counts["train"] + counts["val"] + counts["test"],
            "examples": counts["train"],
            "splits": {split: {"listed": n, "usable": n} for split, n in counts.items()},
            "problems": [],
        }
