"""Small arrays, tied end to end. An accelerator launches several kernels to update each array."""

import collections
import dataclasses
import math
from collections.abc import Callable, Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxdepth.models.arrays import Arrays, Skeleton
from jaxdepth.training.optimizer import is_decayed, rate_groups
from jaxdepth.training.state import TrainState

_SMALL, _TOO_SMALL_TO_SHARD = 2**22, 2**16  # numbers
Members = tuple[tuple[str, tuple[int, ...]], ...]  # names and shapes


@dataclasses.dataclass(frozen=True)
class Bundles:
    """The optimiser treats a bundle's members alike, so it goes by the name of the first."""

    bundles: tuple[Members, ...] = ()

    @classmethod
    def of(cls, state: TrainState, skeleton: Skeleton[Any], shard: bool) -> "Bundles":
        rates = rate_groups(skeleton)
        limit = _TOO_SMALL_TO_SHARD if shard else _SMALL
        params = _grouped(state.params, limit, lambda name: (rates[name], is_decayed(name)))
        return cls((*params, *_grouped(state.stats, limit, lambda name: None)))

    def tie(self, arrays: Arrays) -> Arrays:
        """On the host for NumPy's arrays, where it compiles nothing."""
        tied = dict(arrays)
        for members in self._among(arrays):
            parts = [tied.pop(name).reshape(-1) for name, _ in members]
            library: Any = np if isinstance(parts[0], np.ndarray) else jnp
            tied[members[0][0]] = library.concatenate(parts)
        return tied

    def untie(self, tied: Arrays) -> Arrays:
        arrays = dict(tied)
        for members in self._among(tied):
            whole, start = tied[members[0][0]], 0
            for name, shape in members:
                arrays[name] = whole[start : start + math.prod(shape)].reshape(shape)
                start += math.prod(shape)
        return arrays

    def tie_state(self, state: TrainState) -> TrainState:
        return TrainState(state.step, *map(self.tie, state[1:]))

    def untie_state(self, state: TrainState) -> TrainState:
        return TrainState(state.step, *map(self.untie, state[1:]))

    def _among(self, arrays: Arrays) -> list[Members]:
        return [members for members in self.bundles if members[0][0] in arrays]


def _grouped(arrays: Arrays, limit: int, key: Callable[[str], Hashable]) -> list[Members]:
    """Odd sizes come last, so that the others start on whole vectors."""
    groups = collections.defaultdict(list)
    for name in sorted(arrays, key=lambda name: (arrays[name].size % 32 > 0, name)):
        if arrays[name].size < limit:
            groups[key(name)].append((name, arrays[name].shape))
    return list(map(tuple, groups.values()))
