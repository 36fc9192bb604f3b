"""How fast the loader delivers triplets on one core, and whether its memory stays flat.

Run, on Linux: python benchmarks/loader.py kitti:PATH
"""

import argparse
import json
import os
import resource
import time

from jaxdepth.data.pipeline import batches
from jaxdepth.data.samples import Samples
from jaxdepth.data.specs import open_dataset

BATCH = 4


def measure(examples: Samples, threads: int) -> dict[str, float]:
    """One epoch."""
    stream = batches(examples, batch_size=BATCH, seed=0, start=0, threads=threads)
    next(stream)
    count, started = len(examples) // BATCH, time.perf_counter()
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
    options = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    examples = open_dataset(options.data).triplets((options.height, options.width))
    for count in (options.examples, 10 * options.examples):  # a short data set is repeated
        listed = Samples([str(n) for n in range(count)], lambda n: examples[n % len(examples)])
        print(json.dumps(measure(listed, options.threads)), flush=True)


if __name__ == "__main__":
    main()
