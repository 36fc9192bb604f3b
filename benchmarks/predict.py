"""Measure how fast a trained model turns KITTI-sized images into depth, resizing included.

Run: python benchmarks/predict.py MODEL
Or, for a Depth Anything folder or name at 518 x 686: add --against-transformers
"""

import argparse
import contextlib
import functools
import json
import timeit

import numpy as np
from contender import Contender, time_in_turns

import jaxdepth
from jaxdepth.cli.output import print_table
from jaxdepth.kernels.native import instructions
from jaxdepth.runtime.tuning import tune_process

BASELINE = "transformers float32"


def time_model(name: str) -> None:
    """Print the time of the first call, of single images, and of batches."""
    tune_process()
    model = jaxdepth.load(name)
    images = np.random.default_rng(0).integers(0, 256, (16, 375, 1242, 3), np.uint8)
    first = timeit.timeit(lambda: model.predict(images[0]), number=1)
    alone = [timeit.timeit(functools.partial(model.predict, image), number=1) for image in images]
    _, *batched = timeit.repeat(lambda: list(model.inverse_depths(images)), repeat=4, number=1)
    figures = {
        "network_input": model.size,
        "first_call_seconds": first,
        "one_image_ms_quartiles": (1000 * np.percentile(alone, (25, 50, 75))).round(1).tolist(),
        "batched_images_per_second": len(images) / np.median(batched),
    }
    print(json.dumps(figures))


def race_transformers(model: str, rounds: int, precisions: list[str]) -> None:
    """Print a table of both libraries' times. Each contender has its own process."""
    with contextlib.ExitStack() as stack:
        contenders = {}
        for precision in precisions:
            for library, variant in (
                ("transformers", precision),
                ("transformers", f"{precision} channels-last"),
                ("jaxdepth", precision),
            ):
                name = f"{library} {variant}"
                options = {"library": library, "model": model, "variant": variant}
                contender = Contender("predict_sides", name != BASELINE, size=(518, 686), **options)
                contenders[name] = stack.enter_context(contextlib.closing(contender))
        seconds = time_in_turns(contenders, rounds)

        expected = contenders[BASELINE].call("result")
        rows = []
        for name, contender in contenders.items():
            low, median, high = np.percentile(seconds[name], (25, 50, 75))
            speedup = np.median(seconds[BASELINE]) / median
            gigabytes = contender.call("host_memory") / 1e9
            difference = np.abs(contender.call("result") - expected).max() / expected.max()
            time = f"{median:.2f} ({low:.2f}-{high:.2f})"
            rows.append([name, time, f"{speedup:.2f}", f"{gigabytes:.2f} GB", f"{difference:.0e}"])
    print_table(["", "seconds: median (quartiles)", "speed-up", "peak memory", "difference"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--against-transformers", action="store_true")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--bfloat16", action="store_true", help="even if this CPU emulates it")
    options = parser.parse_args()
    if not options.against_transformers:
        time_model(options.model)
        return
    precisions = ["float32"]
    if options.bfloat16 or "avx512_bf16" in instructions():
        precisions.append("bfloat16")
    race_transformers(options.model, options.rounds, precisions)


if __name__ == "__main__":
    main()
