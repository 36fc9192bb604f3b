"""The stream of batches: its order, its random choices, and how it resumes."""

import contextlib
import itertools

import numpy as np
import pytest

from jaxdepth import InputError
from jaxdepth.data.example import Example
from jaxdepth.data.forgiving import forgiving
from jaxdepth.data.mixture import Mixture
from jaxdepth.data.pipeline import batches
from jaxdepth.data.source import Source
from jaxdepth.runtime.errors import Unreachable


class Numbered(Source):
    """Each example has its number and a random draw. Its pixels and its label are their column."""

    def __init__(self, count=10, errors=None):
        self.count = count
        self.errors = errors or {}
        self.reads = []

    def __len__(self):
        return self.count

    def read(self, index, rng):
        self.reads.append(index)
        if index in self.errors:
            raise self.errors[index]
        columns = np.indices((2, 9), np.uint8)[1]
        image = np.dstack([columns] * 3)
        return Example({"image": image, "depth": columns, "number": index, "draw": rng.random()})


def stream(count, source=None, **changes):
    """Return the fields of `count` batches, joined into one list each."""
    options = {"batch_size": 4, "seed": 0, "start": 0, "threads": 2, "crop": (2, 3)} | changes
    with contextlib.closing(batches(source or Numbered(), **options)) as iterator:
        taken = list(itertools.islice(iterator, count))
    return {name: np.concatenate([batch[name] for batch in taken]).tolist() for name in taken[0]}


def test_each_epoch_has_every_example_in_a_new_order():
    fields = stream(5)
    first_epoch = fields["number"][:10]
    second_epoch = fields["number"][10:]
    assert sorted(first_epoch) == sorted(second_epoch) == list(range(10))
    assert first_epoch != second_epoch
    assert fields["index"] == list(range(20))
    assert len(set(fields["draw"])) == 20
    assert stream(5, seed=1)["number"] != fields["number"]


def test_one_number_resumes_the_stream_at_any_batch_size_and_with_any_threads():
    rest = {name: values[8:] for name, values in stream(5).items()}
    assert stream(6, batch_size=2, start=8, threads=1) == rest


def test_the_order_is_that_of_stored_runs():
    assert stream(3)["number"] == [0, 4, 6, 7, 8, 3, 1, 9, 5, 2, 5, 7]


def test_an_image_and_its_label_get_the_same_random_crop():
    fields = stream(10)
    depth = np.array(fields["depth"])
    np.testing.assert_array_equal(np.array(fields["image"])[..., 0], depth)
    assert depth.shape == (40, 2, 3)
    assert set(depth[:, 0, 0]) == set(range(7))


def test_each_process_reads_its_own_rows_of_each_batch():
    halves = [stream(5, start=4, process=(index, 2)) for index in (0, 1)]
    for name in ("number", "index", "draw"):
        joined = np.hstack([np.reshape(half[name], (5, 2)) for half in halves])
        assert joined.ravel().tolist() == stream(5, start=4)[name]


def test_reading_ahead_is_bounded_however_large_the_data():
    source = Numbered(1_000_000)
    stream(3, source)
    assert 12 <= len(source.reads) <= 24


def test_a_mixture_resumes_from_the_number_of_batches_done():
    def first_batches(done, count):
        mixture = Mixture([Numbered(10), Numbered(4)], [3, 1], seed=0, threads=1, done=done)
        with contextlib.closing(mixture):
            return list(itertools.islice(mixture, count))

    whole = first_batches(done=0, count=6)
    assert [len(part["number"]) for part in whole[0]] == [3, 1]
    np.testing.assert_equal(first_batches(done=4, count=2), whole[4:])


def test_the_next_example_stands_in_for_an_unreadable_one_up_to_a_limit():
    errors = dict.fromkeys((2, 3), OSError("it is gone"))
    source = forgiving(Numbered(4, errors), limit=2)
    assert [int(example["number"]) for example in source] == [0, 1, 0, 0]
    assert [int(example["unreadable"]) for example in source] == [0, 0, 1, 1]
    with pytest.raises(InputError, match=r"2 of 4 examples cannot be read.*it is gone"):
        list(forgiving(Numbered(4, errors), limit=1))


def test_nothing_stands_in_when_a_bucket_does_not_answer():
    with pytest.raises(Unreachable):
        forgiving(Numbered(4, {0: Unreachable("no answer")}), limit=9)[0]
