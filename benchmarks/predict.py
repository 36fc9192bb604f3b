"""How fast a trained model turns KITTI-sized images into depth, resizing included.

Run: python benchmarks/predict.py MODEL
"""

import argparse
import json
import time
from collections.abc import Callable

import numpy as np

import jaxdepth
from jaxdepth.system.runtime import tune_process


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    model = parser.parse_args().model
    tune_process()
    predictor = jaxdepth.load(model)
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
