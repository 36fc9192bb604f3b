"""ONNX files side by side in ONNX Runtime: size, nodes, latency, and with --data, the test score.

Run: python benchmarks/onnx_files.py FILE... --size 240 320 [--data nyu:PATH]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from jaxdepth.data.sources.synthetic import Synthetic
from jaxdepth.data.specs import open_dataset
from jaxdepth.evaluation.evaluator import score_frame
from jaxdepth.formats.images import resize_image


def depth(session: onnxruntime.InferenceSession, image: np.ndarray) -> np.ndarray:
    """A file with a fixed size gets the image resized."""
    size = tuple(session.get_inputs()[0].shape[1:3])
    image = resize_image(image, size) if isinstance(size[0], int) else image
    return session.run(["depth"], {"image": image[None] / np.float32(255)})[0][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--size", nargs=2, type=int, default=(240, 320), help="of the timed image")
    parser.add_argument("--data")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # they take turns
    sessions = {file: onnxruntime.InferenceSession(file, settings) for file in options.files}
    image = resize_image(Synthetic().labelled("test")[0].image, tuple(options.size))
    times: dict[Path, list[float]] = {file: [] for file in sessions}
    for _ in range(options.rounds):
        for file, session in sessions.items():
            depth(session, image)
            started = time.perf_counter()
            depth(session, image)
            times[file].append(1000 * (time.perf_counter() - started))
    for file, session in sessions.items():
        line = (
            f"{file}: {file.stat().st_size / 1e6:.1f} MB, {len(onnx.load(file).graph.node)} nodes"
        )
        line += f", {np.median(times[file]):.1f} ms"
        if options.data:
            dataset = open_dataset(options.data)
            scores = [
                score_frame(1 / depth(session, frame.image), frame.depth, dataset.scoring)
                for frame in dataset.labelled("test")
            ]
            line += f", AbsRel {np.mean([each['abs_rel'] for each in scores]):.4f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
