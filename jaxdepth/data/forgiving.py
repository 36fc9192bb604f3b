"""Going on past an example that cannot be read."""

import numpy as np

from jaxdepth.data.example import Example
from jaxdepth.data.source import DerivedSource, Source
from jaxdepth.runtime.errors import InputError, Unreachable, describe
from jaxdepth.runtime.logs import get_logger

log = get_logger(__name__)


def forgiving(source: Source, limit: int) -> Source:
    """Return a source in which the next example stands in for one that cannot be read.

    Each example gains the field `unreadable`, which is 1 for a stand-in. Reading raises once more
    than `limit` different examples have failed.
    """
    return _Forgiving(source, limit)


class _Forgiving(DerivedSource):
    def __init__(self, base: Source, limit: int) -> None:
        super().__init__(base)
        self._limit = limit
        self._failed: set[int] = set()

    def read(self, index: int, rng: np.random.Generator) -> Example:
        for skipped in range(len(self)):
            candidate = (index + skipped) % len(self)
            try:
                example = self.base.read(candidate, rng)
            except Unreachable:  # a stand-in would change the run, for no fault of the data
                raise
            except (InputError, OSError) as error:
                cause = describe(error)
            else:
                return example.with_fields({"unreadable": np.int32(skipped > 0)})

            is_new = candidate not in self._failed
            self._failed.add(candidate)
            if len(self._failed) > self._limit:
                break
            if is_new:
                log.warning(f"Skipping {self.base.names[candidate]}. {cause}")
        raise InputError(
            f"{len(self._failed)} of {len(self)} examples cannot be read, and data.max_unreadable "
            f"is {self._limit}. The last one: {cause}"
        )
