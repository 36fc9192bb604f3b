"""Score a model on a test split, and its export through `transformers`' own pipeline.

Run: python benchmarks/pipeline_scores.py MODEL EXPORTED_FOLDER SPEC
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import transformers
from PIL import Image

import jaxdepth
from jaxdepth.evaluation.benchmark import Benchmark


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "folder", "data"):
        parser.add_argument(name)
    options = parser.parse_args()
    ours = jaxdepth.evaluate(options.model, options.data)

    benchmark = Benchmark(options.data, align=ours["protocol"]["align"])
    pipeline = transformers.pipeline("depth-estimation", options.folder, device="cpu")
    outputs = []
    for example in benchmark.frames:
        outputs.append(pipeline(Image.fromarray(example["image"]))["predicted_depth"].numpy())
    maps = np.maximum(outputs, 1e-6)
    # A relative model's "depth" is inverse depth.
    is_relative = pipeline.model.config.depth_estimation_type == "relative"
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "theirs.npy")
        np.save(file, maps if is_relative else 1 / maps)
        theirs = benchmark.score_disparities(file)

    for name, scores in (("jaxdepth", ours), ("transformers", theirs), ("blind", ours["blind"])):
        print(f"{name}: AbsRel {scores['abs_rel']:.4f}, delta1 {scores['delta1']:.4f}")


if __name__ == "__main__":
    main()
