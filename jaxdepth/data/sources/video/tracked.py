"""Tracks for triplets that come without them, such as KITTI's."""

import functools

import numpy as np
from jaxtyping import Float

from jaxdepth.data.samples import Samples, Triplet
from jaxdepth.formats.images import resize_points
from jaxdepth.sfm.trackers import TRACKERS

_REMEMBERED = 50_000  # examples, at 6 kB each


def with_tracks(examples: Samples[Triplet], tracker: str) -> Samples[Triplet]:
    chosen = TRACKERS[tracker]
    known: dict[int, Float[np.ndarray, "3 n 2"]] = {}

    def read(index: int) -> Triplet:
        if "tracks" in (example := examples[index]):
            return example
        if (tracks := known.get(index)) is None:
            before, view, after = map(chosen.View, example["frames"])
            track = functools.partial(chosen.follow, view, points=(points := chosen.corners(view)))
            tracks = np.stack([track(before), points, track(after)])
            tracks = resize_points(tracks, view.size, example["frames"].shape[1:3])
            if len(known) < _REMEMBERED:
                known[index] = tracks
        return {**example, "tracks": tracks}

    return Samples(examples.names, read)
