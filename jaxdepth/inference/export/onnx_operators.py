"""Rules that translate a whole function into one ONNX operator, which runtimes can run faster.

A function is known by the name that JAX or `dispatch.named` gives it. A rule may return
NotImplemented, and then the function's body is translated primitive by primitive.
"""

from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from jaxdepth.inference.export.onnx_graph import OnnxGraph, Value
from jaxdepth.inference.export.onnx_rules import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    Rule,
    dtype_of,
    ints,
    shapes_of,
)

_OMITTED = ""  # ONNX's name for an optional input that is not given


def _on_map(
    graph: OnnxGraph, eqn: JaxprEqn, operator: str, x: Value, *inputs: Value, **attributes: Any
) -> Value:
    """Apply an operator that wants channels first, to maps of shape (n, h, w, c) or (n, h, w)."""
    if len(shapes_of(eqn)[0]) == 4:
        result = graph.op(operator, graph.transpose(x, CHANNELS_FIRST), *inputs, **attributes)
        return graph.transpose(result, CHANNELS_LAST)
    result = graph.op(operator, graph.op("Unsqueeze", x, ints([1])), *inputs, **attributes)
    return graph.op("Squeeze", result, ints([1]))


def _resize(mode: str, coordinates: str, **attributes: Any) -> Rule:
    """Return the rule for one way of resizing."""
    attributes |= {"mode": mode, "coordinate_transformation_mode": coordinates}

    def rule(graph: OnnxGraph, eqn: JaxprEqn, x: Value) -> Value:
        old_shape, (batch, height, width, *channels) = shapes_of(eqn)
        if (height, width) == tuple(old_shape[1:3]):
            return x
        doubles = (height, width) == (2 * old_shape[1], 2 * old_shape[2])
        if doubles and coordinates != "align_corners":
            scales = np.array([1, 1, 2, 2], np.float32)
            return _on_map(graph, eqn, "Resize", x, _OMITTED, scales, **attributes)
        sizes = graph.sizes([batch, *(channels or [1]), height, width])
        return _on_map(graph, eqn, "Resize", x, _OMITTED, _OMITTED, sizes, **attributes)

    return rule


def _box_means(graph: OnnxGraph, eqn: JaxprEqn, x: Value) -> Value:
    old_shape, new_shape = shapes_of(eqn)
    box = [old_shape[axis] // new_shape[axis] for axis in (1, 2)]
    return _on_map(graph, eqn, "AveragePool", x, kernel_shape=box, strides=box)


def _reflect(graph: OnnxGraph, eqn: JaxprEqn, x: Value) -> Value:
    old_shape, new_shape = shapes_of(eqn)
    margin = (new_shape[1] - old_shape[1]) // 2
    mode = "reflect" if min(old_shape[1:3]) > 1 else "edge"
    return _on_map(graph, eqn, "Pad", x, ints([0, 0, margin, margin] * 2), mode=mode)


def _clip(graph: OnnxGraph, eqn: JaxprEqn, x: Value, *limits: Value) -> Value:
    if len(limits) != 2 or any(isinstance(limit, str) or limit.ndim for limit in limits):
        return NotImplemented
    return graph.op("Clip", x, *(np.asarray(limit, dtype_of(eqn)) for limit in limits))


def _elu(graph: OnnxGraph, eqn: JaxprEqn, x: Value, *alpha: Value) -> Value:
    return NotImplemented if alpha else graph.op("Elu", x)


def _layer_norm(graph: OnnxGraph, eqn: JaxprEqn, *inputs: Value) -> Value:
    return graph.op("LayerNormalization", *inputs, axis=-1, epsilon=1e-6)


def _minimum_by_row(graph: OnnxGraph, eqn: JaxprEqn, start: Value, x: Value, rows: Value) -> Value:
    shape = shapes_of(eqn)[1]
    indices = graph.op("Expand", graph.reshape(rows, [1, -1, 1]), graph.sizes(shape))
    return graph.op("ScatterElements", start, indices, x, axis=1, reduction="min")


OPERATORS: dict[str, Rule] = {
    "biased_gelu": lambda graph, eqn, x, bias: graph.op("Gelu", graph.op("Add", x, bias)),
    "box_means": _box_means,
    "clip": _clip,
    "elu": _elu,
    "hard_silu": lambda graph, eqn, x: graph.op("HardSwish", x),
    "layer_norm": _layer_norm,
    "minimum_by_row": _minimum_by_row,
    "reflect": _reflect,
    "relu": lambda graph, eqn, x: graph.op("Relu", x),
    "relu6": lambda graph, eqn, x: graph.op("Clip", x, *np.array([0, 6], np.float32)),
    "resize_aligned": _resize("linear", "align_corners"),
    "resize_cubic": _resize("cubic", "half_pixel", cubic_coeff_a=-0.75),
    "resize_linear": _resize("linear", "half_pixel"),
    "resize_nearest": _resize("nearest", "asymmetric", nearest_mode="floor"),
    "softmax": lambda graph, eqn, x: graph.op("Softmax", x, axis=-1),
    "take_rows": lambda graph, eqn, x, rows: graph.op("Gather", x, rows, axis=1),
}
