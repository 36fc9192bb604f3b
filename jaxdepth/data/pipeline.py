"""The Grain pipeline from a source to an endless stream of batches."""

import multiprocessing
import os
import signal
import threading

import grain
import numpy as np

from jaxdepth.data.example import Example
from jaxdepth.data.resizing import crop_example, image_size
from jaxdepth.data.source import Source
from jaxdepth.formats.sizes import Size

Batch = dict[str, np.ndarray]


def batches(
    source: Source,
    *,
    batch_size: int,
    seed: int,
    start: int,
    threads: int,
    process: tuple[int, int] = (0, 1),
    crop: Size | None = None,
    workers: int = 0,
) -> grain.DatasetIterator[Batch]:
    """Return an endless stream of batches, which is shuffled anew in each epoch.

    Each example carries its place in the stream as `index`. The order and every random choice
    depend on that and the seed alone, so one number is all that a checkpoint needs to resume.

    Args:
        source: the examples.
        batch_size: the number of examples in a batch, over all processes.
        seed: of the order, the crops and the source's own random choices.
        start: the place in the stream of the first example.
        threads: how many read at once.
        process: this process's index and the number of processes. It reads only its own equal part
            of each batch.
        crop: an example whose image is larger gives a random part of this size.
        workers: so many further processes take turns at the batches. `source` must then pickle.
    """
    process_index, process_count = process
    local_size = batch_size // process_count
    order = grain.MapDataset.range(len(source)).shuffle(seed).repeat()

    def read(number: int) -> dict[str, np.ndarray]:
        """Read the example that this process takes as its `number`-th."""
        batch, row = divmod(number, local_size)
        place = start + batch * batch_size + process_index * local_size + row
        example = source.read(order[place], np.random.default_rng([seed, place]))
        index = place % 2**32
        if crop and image_size(example) != crop:
            example = _crop_at_random(example, crop, np.random.RandomState([seed, index]))
        return {**example, "index": np.asarray(index, np.uint32)}

    examples = grain.MapDataset.range(2**62).map(read)
    if not workers:
        # Threads suffice, since Pillow decodes and resizes without the interpreter lock.
        options = grain.ReadOptions(threads, prefetch_buffer_size=max(2 * local_size, threads))
        return iter(examples.to_iter_dataset(options).batch(local_size))

    # Batches are made before they are dealt to the workers, so that their number changes nothing.
    options = grain.ReadOptions(min(threads, 2), prefetch_buffer_size=2)
    stream = examples.batch(local_size, drop_remainder=True).to_iter_dataset(options)
    return iter(stream.mp_prefetch(grain.MultiprocessingOptions(workers, 2), _follow_the_trainer))


def _crop_at_random(example: Example, size: Size, rng: np.random.RandomState) -> Example:
    top, left = rng.randint(np.subtract(image_size(example), size) + 1)
    return crop_example(example, top, left, size)


def _follow_the_trainer(worker: int, workers: int) -> None:
    """Make a worker ignore Ctrl-C, which the trainer answers, and end if the trainer is killed."""

    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        if parent:
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
