"""Going on past an example that cannot be read."""

import sys
from typing import Any, cast

import numpy as np

from jaxdepth.data.samples import Samples
from jaxdepth.runtime.errors import InputError, Unreachable, describe


def forgiving(examples: Samples[Any], limit: int) -> Samples[Any]:
    """The next example stands in for one that cannot be read, for up to `limit` different ones."""
    bad: dict[int, str] = {}

    def read(first: int) -> dict[str, Any]:
        for tries in range(len(examples)):
            index = (first + tries) % len(examples)
            try:
                return {**examples[index], "unreadable": np.int32(tries > 0)}
            except Unreachable:  # a stand-in would change the run, for no fault of the data
                raise
            except (InputError, OSError) as error:
                known, bad[index] = index in bad, describe(error)
                if len(bad) > limit:
                    break
                if not known:
                    print(f"Skipping {examples.names[index]}. {bad[index]}", file=sys.stderr)
        raise InputError(
            f"{len(bad)} of {len(examples)} examples cannot be read, and data.max_unreadable is "
            f"{limit}. The last one: {bad[index]}"
        )

    return Samples(cast(Any, range(len(examples))), read)  # names would have to travel to workers
