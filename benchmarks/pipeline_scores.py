"""Scores a model here, and its export through `transformers`' own pipeline, on a test split.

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
    model = jaxdepth.load(options.model)
    ours = jaxdepth.evaluate(model, options.data)
    benchmark = Benchmark(options.data, align=ours["protocol"]["align"])
    pipeline = transformers.pipeline("depth-estimation", options.folder, device="cpu")
    outputs = [
        pipeline(Image.fromarray(f.image))["predicted_depth"].numpy() for f in benchmark.frames
    ]
    maps = np.maximum(outputs, 1e-6)
    with tempfile.TemporaryDirectory() as folder:
        relative = model.record["settings"]["decoder"]["relative"]
        np.save(file := Path(folder, "theirs.npy"), maps if relative else 1 / maps)
        theirs = benchmark.score_disparities(file)
    for name, scores in (("jaxdepth", ours), ("transformers", theirs), ("blind", ours["blind"])):
        print(f"{name}: AbsRel {scores['abs_rel']:.4f}, delta1 {scores['delta1']:.4f}")


if __name__ == "__main__":
    main()
