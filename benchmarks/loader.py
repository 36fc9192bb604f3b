"""How fast the loader delivers triplets on one core, and whether its memory stays flat.

Run, on Linux: python benchmarks/loader.py kitti:PATH
"""

import argparse
import json
import os
import resource
import time

from jaxdepth.data.examples import DataSettings, Request, Source
from jaxdepth.data.pipeline import batches
from jaxdepth.data.samples import Samples
from jaxdepth.data.specs import open_dataset

BATCH = 4


def measure(examples: Samples, threads: int, workers: int = 0, length: int = 0) -> dict[str, float]:
    """`length` examples, or one epoch."""
    stream = batches(examples, batch_size=BATCH, seed=0, start=0, threads=threads, workers=workers)
    for _ in range(1 + 4 * workers):
        next(stream)
    count, started = (length or len(examples)) // BATCH, time.perf_counter()
    for _ in range(count):
        next(stream)
    rate = count * BATCH / (time.perf_counter() - started)
    stream.close()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"examples": len(examples), "triplets_per_second": rate, "peak_memory_mb": memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="SPEC")
    parser.add_argument("--height", type=int, default=192)
    parser.add_argument("--width", type=int, default=640)
    parser.add_argument("--examples", type=int, default=768, help="in the shorter of two lists")
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--workers", type=int, default=0, help="time that many, on all cores")
    options = parser.parse_args()
    size = (options.height, options.width)
    if options.workers:
        source = Source(options.data, Request(size, frozenset({"frames"}), DataSettings(), 0))
        print(
            json.dumps(measure(source.examples, options.threads, options.workers, options.examples))
        )
        return
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    examples = open_dataset(options.data).triplets(size)
    for count in (options.examples, 10 * options.examples):  # a short data set is repeated
        listed = Samples([str(n) for n in range(count)], lambda n: examples[n % len(examples)])
        print(json.dumps(measure(listed, options.threads)), flush=True)


if __name__ == "__main__":
    main()
