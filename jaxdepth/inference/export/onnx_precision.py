"""An ONNX graph's network in float16 or int8. Its inputs, outputs and resizing stay in float32."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from jaxtyping import UInt8
from onnxruntime import quantization
from onnxruntime.quantization.onnx_model import ONNXModel
from onnxruntime.transformers.float16 import convert_float_to_float16

from jaxdepth.inference.export.graph import NETWORK


def _kept(model: onnx.ModelProto) -> list[str]:
    """The nodes outside the network, and in it, those from its last convolution on.

    One number there is a pixel's whole depth, so rounding it would show as terraces.
    """
    nodes, needed = model.graph.node, set[str]()
    ours = {name for node in nodes if node.name.startswith(NETWORK) for name in node.output}
    for node in nodes:  # simplifying has added some under other names
        if ours.intersection(node.input):
            ours.update(node.output)
    for node in reversed(nodes):
        if node.op_type == "Conv" or needed.intersection(node.output):
            needed.update(node.input)
    return [node.name for node in nodes if not (ours & needed).intersection(node.output)]


def to_float16(content: bytes) -> bytes:
    model = onnx.load_from_string(content)
    half = convert_float_to_float16(model, 6e-8, keep_io_types=True, node_block_list=_kept(model))
    return _in_order(half).SerializeToString()


def _in_order(model: onnx.ModelProto) -> onnx.ModelProto:
    """The converter appends its casts, and other runtimes want each node after its inputs."""
    (wrapped := ONNXModel(model)).topological_sort()
    return wrapped.model


class _Images(quantization.CalibrationDataReader):
    def __init__(self, images: Iterable[UInt8[np.ndarray, "h w 3"]]) -> None:
        self._feeds = ({"image": image[None] / np.float32(255)} for image in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def to_int8(content: bytes, images: Iterable[UInt8[np.ndarray, "h w 3"]]) -> bytes:
    """Weights by channel, and activations by their mean range over `images`, in QDQ form."""
    model = onnx.load_from_string(content)
    with tempfile.TemporaryDirectory(prefix="jaxdepth-") as folder:
        logging.disable(logging.WARNING)  # it advises passes that have been made
        try:
            quantization.quantize_static(
                model,
                file := Path(folder, "model.onnx"),
                _Images(images),
                op_types_to_quantize=["Conv", "MatMul", "Add", "Relu", "Clip", "Resize", "Concat"],
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_exclude=_kept(model),
                extra_options={"CalibMovingAverage": True},
            )
        finally:
            logging.disable(logging.NOTSET)
        return file.read_bytes()
