"""The Grain pipeline from examples to uint8 batches."""

import multiprocessing
import os
import signal
import threading
from typing import Any

import grain
import numpy as np

from jaxdepth.data.samples import Samples
from jaxdepth.formats.sizes import Size


def batches(
    examples: Samples[Any],
    *,
    batch_size: int,
    seed: int,
    start: int,
    threads: int,
    share: tuple[int, int] = (0, 1),
    crop: Size | None = None,
    workers: int = 0,
) -> grain.DatasetIterator[dict[str, np.ndarray]]:
    """An endless stream, reshuffled each epoch, that begins at its `start`-th example.

    Each example carries its place in the stream as `index`. Order and augmentation depend on that
    and the seed alone, so one number is all that a checkpoint needs to resume the stream.
    With `share=(p, n)`, it reads only the p-th of n equal runs of each batch. A labelled image that
    is larger than `crop` gives a random part of that size. With `workers`, so many processes take
    turns at the batches, and `examples` must pickle.
    """

    def placed(index: int, example: dict[str, Any]) -> dict[str, Any]:
        if crop and "image" in example and example["image"].shape[:2] != crop:
            spare = np.subtract(example["image"].shape[:2], crop)
            top, left = np.random.RandomState([seed, index % 2**32]).randint(spare + 1)
            part = np.s_[top : top + crop[0], left : left + crop[1]]
            example = example | {name: example[name][part] for name in ("image", "depth")}
        return {**example, "index": np.uint32(index % 2**32)}

    stream = grain.MapDataset.source(examples).shuffle(seed).repeat().map_with_index(placed)
    part, size = share[0], batch_size // share[1]
    places = grain.MapDataset.range(2**62).map(
        lambda n: start + n // size * batch_size + part * size + n % size
    )
    # Threads suffice, since Pillow decodes and resizes without the interpreter lock.
    options = grain.ReadOptions(threads, prefetch_buffer_size=max(2 * size, threads))
    if not workers:
        return iter(places.map(stream.__getitem__).to_iter_dataset(options).batch(size))
    # Batched before the workers share them out, so that their number changes nothing.
    whole = places.map(stream.__getitem__).batch(size, drop_remainder=True)
    each = whole.to_iter_dataset(grain.ReadOptions(min(threads, 2), prefetch_buffer_size=2))
    return iter(each.mp_prefetch(grain.MultiprocessingOptions(workers, 2), _follow_the_trainer))


def _follow_the_trainer(worker: int, workers: int) -> None:
    """The trainer answers Ctrl-C. If it is killed, nothing else would end this process."""

    def leave() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave, daemon=True).start()
