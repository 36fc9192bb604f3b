"""Running an export against its model."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

from jaxdepth.formats.images import resize_image
from jaxdepth.formats.sizes import Size
from jaxdepth.inference.export.graph import graph_size
from jaxdepth.inference.model import Model

Images = UInt8[np.ndarray, "n H W 3"]
Runner = Callable[[Images], Float[np.ndarray, "n H W"]]


class Measures(NamedTuple):
    """Errors are shares of each pixel's depth."""

    worst: float
    mean: float
    seconds: float  # for one image of `size`, on this machine
    size: Size


def measure(
    run: Runner, model: Model, size: Size | None, given: Sequence[np.ndarray] = ()
) -> Measures:
    """On `given` images, or on made-up ones: a batch at the network's size, and one at another.

    Where the image is resized, `worst` is the 99th percentile. A few of its pixels round the other
    way there, which is no fault of the export.
    """
    rng, own = np.random.default_rng(0), graph_size(model, size)
    other = (2 * own[0] + 7, 3 * own[1] // 2 + 3)
    if model.keep_shape:
        other = (3 * own[0] // 2, 3 * own[1] // 2)
    batches = [image[None] for image in given]
    for count, shape in () if given else [(1, size)] if size else [(2, own), (1, other)]:
        blobs = rng.integers(0, 256, (count, 12, 16, 3), np.uint8)
        batches.append(np.stack([resize_image(image, shape) for image in blobs]))
    worst, means = [], []
    for images in batches:
        expected = np.stack([model.predict(image) for image in images])
        errors = np.abs(run(images) / expected - 1)
        if model.bicubic and not model.metric:  # next to the sky, depth has no bound
            errors *= expected.min() / expected
        worst.append(np.percentile(errors, 100 if images.shape[1:3] == own else 99))
        means.append(errors.mean())
    first = batches[0][:1]
    return Measures(
        float(np.max(worst)), float(np.mean(means)), _seconds(run, first), first.shape[1:3]
    )


def _seconds(run: Runner, image: Images) -> float:
    times: list[float] = []
    while len(times) < 2 or (len(times) < 20 and sum(times[1:]) < 0.3):
        started = time.perf_counter()
        run(image)
        times.append(time.perf_counter() - started)
    return float(np.median(times[1:]))
