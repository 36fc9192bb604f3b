"""The settings under `data.`."""

import dataclasses
from typing import ClassVar

from jaxdepth.runtime.settings import Count, setting


@dataclasses.dataclass(frozen=True)
class DataSettings:
    """How a run reads its data, and how much of it."""

    group: ClassVar[str] = "data"

    threads: Count = setting(8, "Threads that read examples.")
    workers: int = setting(
        0, "Processes that read batches, where threads cannot keep up. 0 for none.", optional=True
    )
    val_frames: int = setting(256, "The most frames of each source that validation scores.")
    subset: int = setting(
        0,
        "Train on this many examples of each source, chosen by the seed. 0 for all.",
        optional=True,
    )
    holdout: int = setting(
        0, "Keep the last so many labelled frames from training, to validate on.", optional=True
    )
    max_unreadable: int = setting(
        50, "How many examples of a source may be skipped as unreadable before the run stops."
    )
    timeout: float = setting(600.0, "Seconds to wait for a batch before the run stops. 0 for ever.")
    may_change: bool = setting(
        False, "Resume even though the files of the same examples have changed.", optional=True
    )
    video_examples: int = setting(
        0,
        "Read long videos only in stretches that give about this many examples. 0 reads them all.",
        optional=True,
    )
