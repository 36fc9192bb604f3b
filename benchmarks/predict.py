"""How fast a trained model turns KITTI-sized images into depth, resizing included.

Run: python benchmarks/predict.py MODEL
Or, for a Depth Anything folder or name at 518 x 686: add --against-transformers
"""

import argparse
import collections
import contextlib
import json
import time
from collections.abc import Callable

import numpy as np
from contender import Contender

import jaxdepth
from jaxdepth.kernels.native import instructions
from jaxdepth.runtime.tuning import tune_process


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def race(model: str, rounds: int, bfloat16: bool) -> None:
    """Each contender has its own process, and they take turns after a round that warms up."""
    entries = [("transformers", "float32"), ("transformers", "float32 channels-last")]
    entries.append(("jaxdepth", "float32"))
    if bfloat16:
        entries += [("transformers", f"bfloat16{more}") for more in ("", " channels-last")]
        entries.append(("jaxdepth", "bfloat16"))
    with contextlib.ExitStack() as stack:
        sides, times = {}, collections.defaultdict(list)
        for library, variant in entries:
            options = {"library": library, "model": model, "variant": variant, "size": (518, 686)}
            side = Contender("predict_sides", (library, variant) != entries[0], **options)
            sides[library, variant] = stack.enter_context(contextlib.closing(side))
            side.time(1)
        for turn in range(rounds):
            for entry in entries[::-1] if turn % 2 else entries:
                times[entry].append(sides[entry].time(1))
        expected, eager = sides[entries[0]].call("result"), np.median(times[entries[0]])
        print("| contender | seconds: median (quartiles) | speed-up | peak memory | difference |")
        for entry, side in sides.items():
            low, median, high = np.percentile(times[entry], (25, 50, 75))
            difference = np.abs(side.call("result") - expected).max() / expected.max()
            print(
                f"| {' '.join(entry)} | {median:.2f} ({low:.2f}-{high:.2f}) | {eager / median:.2f} "
                f"| {side.call('host_memory') / 1e9:.2f} GB | {difference:.0e} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--against-transformers", action="store_true")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--bfloat16", action="store_true", help="even if this CPU emulates it")
    options = parser.parse_args()
    if options.against_transformers:
        race(options.model, options.rounds, options.bfloat16 or "avx512_bf16" in instructions())
        return
    tune_process()
    predictor = jaxdepth.load(options.model)
    images = np.random.default_rng(0).integers(0, 256, (16, 375, 1242, 3), np.uint8)
    first = seconds(lambda: predictor.predict(images[0]))
    alone = [seconds(lambda image=image: predictor.predict(image)) for image in images]
    batched = [seconds(lambda: list(predictor.inverse_depths(images))) for _ in range(4)][1:]
    figures = {
        "network_input": predictor.size,
        "first_call_seconds": first,
        "one_image_ms_quartiles": (1000 * np.percentile(alone, (25, 50, 75))).round(1).tolist(),
        "batched_images_per_second": len(images) / np.median(batched),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
