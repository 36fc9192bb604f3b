"""Tracked corners for triplets that come without them, such as KITTI's."""

import zlib

import numpy as np
from jaxtyping import Float

from jaxdepth.data.example import Example
from jaxdepth.data.source import DerivedSource, Source
from jaxdepth.sfm.tracking import track_triplet

_REMEMBERED = 50_000  # examples, at 6 kB each


class WithTracks(DerivedSource):
    """Adds `tracks` to each triplet that has none, and remembers them for later epochs."""

    def __init__(self, triplets: Source) -> None:
        super().__init__(triplets)
        self._remembered: dict[tuple[int, int], Float[np.ndarray, "3 n 2"]] = {}

    def read(self, index: int, rng: np.random.Generator) -> Example:
        triplet = self.base.read(index, rng)
        if "tracks" in triplet:
            return triplet
        # A source may choose its frames at random, so the index alone does not identify them.
        key = (index, zlib.crc32(triplet["frames"][:, ::8, ::8].tobytes()))
        tracks = self._remembered.get(key)
        if tracks is None:
            tracks = track_triplet(triplet["frames"])
            if len(self._remembered) < _REMEMBERED:
                self._remembered[key] = tracks
        return triplet.with_fields({"tracks": tracks})
