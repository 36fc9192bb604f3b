"""Fixed-size float32 exports of the built-in networks, in ONNX Runtime, OpenCV and OpenVINO.

Their weights are random, scaled so that every layer counts. It needs the `dev` extra.
Run: python benchmarks/runtimes.py [MODEL ...]
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime

import jaxdepth
from jaxdepth.data.sources.synthetic import Synthetic
from jaxdepth.inference.export.graph import graph_of
from jaxdepth.inference.export.onnx_writer import to_onnx
from jaxdepth.runtime.tuning import tune_process

NETWORKS = (
    *("monodepth2", "monovit encoder.name=mpvit_tiny", "fast", "video", "student"),
    *("regression decoder.output=log", "regression_dinov2", "depth_anything keep_shape=false"),
    *("hr_depth", "lite_mono", "sc_depth", "packnet", "fast encoder.name=resnet50"),
)
Run = Callable[[np.ndarray], np.ndarray]


def runtimes(file: Path) -> Iterator[tuple[str, Callable[[], Run]]]:
    sys.modules.setdefault("openvino_telemetry", None)  # it would report each import
    import openvino

    def in_onnx_runtime() -> Run:
        session = onnxruntime.InferenceSession(file)
        return lambda image: session.run(["depth"], {"image": image})[0]

    def in_opencv() -> Run:
        net = cv2.dnn.readNetFromONNX(str(file))
        return lambda image: (net.setInput(image), net.forward("depth"))[1]

    def in_openvino(**options: str) -> Run:
        compiled = openvino.Core().compile_model(file, "CPU", options)
        return lambda image: compiled(image)["depth"]

    yield "ONNX Runtime", in_onnx_runtime
    yield "OpenCV", in_opencv
    yield "OpenVINO, float32", lambda: in_openvino(INFERENCE_PRECISION_HINT="f32")
    yield "OpenVINO, by default", in_openvino


def lively(words: str, image: np.ndarray) -> jaxdepth.Model:
    recipe, *settings = words.split()
    config = jaxdepth.recipe(recipe, [*settings, "encoder.weights=random", "height=64", "width=96"])
    model, rng = jaxdepth.build(config), np.random.default_rng(0)
    params = {}
    for name, array in model.params.items():
        if name.endswith("kernel"):
            params[name] = (
                1.5 * array if np.any(array) else rng.normal(0, 0.1, array.shape).astype("f4")
            )
    # Flat depth would agree whatever a runtime did, so the decoder is amplified until it varies.
    for _ in range(12):
        depth = (model := model.with_params(params)).predict(image)
        if depth.std() > 0.1 * depth.mean():
            break
        params |= {name: 1.2 * x for name, x in params.items() if name.startswith("decoder.")}
    return model


def main() -> None:
    tune_process()
    image, used = Synthetic().labelled("test")[0].image[:120, :160], set()
    for name in sys.argv[1:] or NETWORKS:
        model = jaxdepth.load(name) if Path(name).exists() else lively(name, image)
        expected, cells = model.predict(image), []
        with tempfile.TemporaryDirectory() as folder:
            size = image.shape[:2]
            (file := Path(folder, "m.onnx")).write_bytes(to_onnx(graph_of(model, size), {}, size))
            nodes = onnx.load(file).graph.node
            used |= {node.op_type for node in nodes}
            for runtime, opened in runtimes(file):
                try:
                    errors = np.abs(opened()(image[None] / np.float32(255))[0] / expected - 1)
                    cells.append(f"{runtime}: {errors.max():.0e} worst, {errors.mean():.0e} mean")
                except Exception as error:
                    cells.append(f"{runtime}: {str(error)[:400]}")
        spread = expected.std() / expected.mean()
        print(
            f"{name} ({len(nodes)} nodes; depth varies by {spread:.0%})",
            *cells,
            sep="\n  ",
            flush=True,
        )
    print("Operators:", *sorted(used))


if __name__ == "__main__":
    main()
