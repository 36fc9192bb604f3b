"""Whole functions as one ONNX operator, by the name that JAX or `dispatch.named` gives them."""

from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from jaxdepth.inference.export.onnx_graph import OnnxGraph, Value
from jaxdepth.inference.export.onnx_rules import Rule, shapes_of


def _channels_first(
    g: OnnxGraph, eqn: JaxprEqn, kind: str, x: Value, *more: Any, **rest: Any
) -> Value:
    """For a map with or without channels."""
    if len(shapes_of(eqn)[0]) == 4:
        return g.transpose(g.op(kind, g.transpose(x, (0, 3, 1, 2)), *more, **rest), (0, 2, 3, 1))
    axis = np.array([1], np.int64)
    return g.op("Squeeze", g.op(kind, g.op("Unsqueeze", x, axis), *more, **rest), axis)


def _resize(mode: str, coordinates: str, **rest: Any) -> Rule:
    def rule(g: OnnxGraph, eqn: JaxprEqn, x: Value) -> Value:
        old, (batch, height, width, *channels) = shapes_of(eqn)
        if tuple(old[1:3]) == (height, width):
            return x
        target: tuple[Any, ...] = ("", "", g.sizes([batch, *(channels or [1]), height, width]))
        if (height, width) == (2 * old[1], 2 * old[2]) and coordinates != "align_corners":
            target = ("", np.array([1, 1, 2, 2], np.float32))
        options = {"mode": mode, "coordinate_transformation_mode": coordinates} | rest
        return _channels_first(g, eqn, "Resize", x, *target, **options)

    return rule


def _box_means(g: OnnxGraph, eqn: JaxprEqn, x: Value) -> Value:
    old, new = shapes_of(eqn)
    box = [old[axis] // new[axis] for axis in (1, 2)]
    return _channels_first(g, eqn, "AveragePool", x, kernel_shape=box, strides=box)


def _reflect(g: OnnxGraph, eqn: JaxprEqn, x: Value) -> Value:
    old, new = shapes_of(eqn)
    pad = (new[1] - old[1]) // 2
    mode = "reflect" if min(old[1:3]) > 1 else "edge"
    return _channels_first(g, eqn, "Pad", x, np.array([0, 0, pad, pad] * 2, np.int64), mode=mode)


def _clip(g: OnnxGraph, eqn: JaxprEqn, x: Value, *limits: Value) -> Value:
    if len(limits) != 2 or any(isinstance(each, str) or each.ndim for each in limits):
        return NotImplemented
    return g.op("Clip", x, *(np.asarray(each, eqn.outvars[0].aval.dtype) for each in limits))  # type: ignore[attr-defined]


def _elu(g: OnnxGraph, eqn: JaxprEqn, x: Value, *alpha: Value) -> Value:
    return NotImplemented if alpha else g.op("Elu", x)


OPERATORS: dict[str, Rule] = {
    "biased_gelu": lambda g, eqn, x, bias: g.op("Gelu", g.op("Add", x, bias)),
    "box_means": _box_means,
    "clip": _clip,
    "elu": _elu,
    "hard_silu": lambda g, eqn, x: g.op("HardSwish", x),
    "layer_norm": lambda g, eqn, *xs: g.op("LayerNormalization", *xs, axis=-1, epsilon=1e-6),
    "reflect": _reflect,
    "relu": lambda g, eqn, x: g.op("Relu", x),
    "relu6": lambda g, eqn, x: g.op("Clip", x, *np.array([0, 6], np.float32)),
    "resize_aligned": _resize("linear", "align_corners"),
    "resize_cubic": _resize("cubic", "half_pixel", cubic_coeff_a=-0.75),
    "resize_linear": _resize("linear", "half_pixel"),
    "resize_nearest": _resize("nearest", "asymmetric", nearest_mode="floor"),
    "softmax": lambda g, eqn, x: g.op("Softmax", x, axis=-1),
}
