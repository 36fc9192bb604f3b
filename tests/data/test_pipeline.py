import contextlib
import itertools

import numpy as np

from jaxdepth.data.pipeline import batches
from jaxdepth.data.samples import Samples


def stream(count, *, size=10, batch_size=4, seed=0, start=0, threads=2, reads=None, share=(0, 1)):
    def read(index):
        if reads is not None:
            reads.append(index)
        return {"which": np.int32(index)}

    options = {
        "batch_size": batch_size,
        "seed": seed,
        "start": start,
        "threads": threads,
        "share": share,
    }
    with contextlib.closing(batches(Samples(range(size), read), **options)) as source:
        taken = list(itertools.islice(source, count))
    return [np.concatenate([batch[key] for batch in taken]).tolist() for key in ("which", "index")]


def test_each_epoch_has_every_example_in_a_new_order():
    which, index = stream(5)
    assert sorted(which[:10]) == sorted(which[10:]) == list(range(10))
    assert which[:10] != which[10:]
    assert index == list(range(20))
    assert stream(5, seed=1)[0] != which


def test_the_order_depends_on_neither_the_start_nor_the_batch_size_nor_the_threads():
    assert stream(6, batch_size=2, start=8, threads=1) == [part[8:] for part in stream(5)]


def test_the_order_is_that_of_stored_runs():
    assert stream(3)[0] == [0, 4, 6, 7, 8, 3, 1, 9, 5, 2, 5, 7]


def test_processes_share_each_batch_in_runs():
    shares = np.array([stream(5, start=4, share=(part, 2)) for part in (0, 1)])
    joined = shares.reshape(2, 2, 5, 2).transpose(1, 2, 0, 3).reshape(2, -1)
    assert joined.tolist() == stream(5, start=4)


def test_reading_ahead_is_bounded_however_large_the_data():
    reads = []
    stream(3, size=1_000_000, reads=reads)
    assert 12 <= len(reads) <= 24
