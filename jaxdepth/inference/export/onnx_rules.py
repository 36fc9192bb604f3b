"""JAX's primitives in ONNX's operators, as far as depth networks use them.

A rule takes the graph, the equation and its inputs. It raises NotImplementedError past its limits.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from jaxdepth.inference.export.onnx_graph import OnnxGraph, Value, tensor_type

Rule = Callable[..., Value]
_SAME = {
    **{name: name.title() for name in ("mul", "div", "neg", "abs", "max", "min")},
    **{name: name.title() for name in ("exp", "log", "sqrt", "tanh", "erf", "sin", "cos", "pow")},
    **{name: name.title() for name in ("floor", "sign", "and", "or", "not")},
    **{"eq": "Equal", "gt": "Greater", "lt": "Less", "ge": "GreaterOrEqual", "le": "LessOrEqual"},
    **{"logistic": "Sigmoid", "stop_gradient": "Identity", "copy": "Identity"},
}


def shapes_of(eqn: JaxprEqn) -> list[tuple[Any, ...]]:
    """Of the inputs, and then of the result."""
    return [variable.aval.shape for variable in (*eqn.invars, eqn.outvars[0])]  # type: ignore[attr-defined]


def _dtype(eqn: JaxprEqn) -> np.dtype:
    return eqn.outvars[0].aval.dtype  # type: ignore[attr-defined]


def _ints(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def _broadcast(g: OnnxGraph, eqn: JaxprEqn, x: Value) -> Value:
    old, new = shapes_of(eqn)
    placed = dict(zip(eqn.params["broadcast_dimensions"], old, strict=True))
    if added := [axis for axis in range(len(new)) if axis not in placed]:
        x = g.op("Unsqueeze", x, _ints(added))
    grown = [1 if placed.get(axis, 1) == size else size for axis, size in enumerate(new)]
    return x if set(grown) <= {1} else g.op("Expand", x, g.sizes(grown))


def _reshape(g: OnnxGraph, eqn: JaxprEqn, x: Value) -> Value:
    if order := eqn.params["dimensions"]:
        x = g.transpose(x, order)
    return g.reshape(x, shapes_of(eqn)[-1])


def _slice(g: OnnxGraph, eqn: JaxprEqn, x: Value) -> Value:
    p, axes = eqn.params, range(len(eqn.params["start_indices"]))
    bounds = (p["start_indices"], p["limit_indices"], axes, p["strides"] or [1] * len(axes))
    return g.op("Slice", x, *map(g.sizes, bounds))


def _dynamic_slice(g: OnnxGraph, eqn: JaxprEqn, x: Value, *starts: Value) -> Value:
    if any(isinstance(start, str) for start in starts):
        raise NotImplementedError("a slice that depends on the image")
    begins = [int(start) for start in starts]
    ends = [begin + size for begin, size in zip(begins, shapes_of(eqn)[-1], strict=True)]
    return g.op("Slice", x, g.sizes(begins), g.sizes(ends))


def _gather(g: OnnxGraph, eqn: JaxprEqn, x: Value, index: Value) -> Value:
    """With a symbolic size in the array, this is what plain slicing becomes."""
    if isinstance(index, str) or index.ndim != 1:
        raise NotImplementedError("indexing by an array")
    layout, sizes, old = (
        eqn.params["dimension_numbers"],
        eqn.params["slice_sizes"],
        shapes_of(eqn)[0],
    )
    starts = dict(zip(layout.start_index_map, index.tolist(), strict=True))
    if axes := [axis for axis, size in enumerate(sizes) if size != old[axis]]:
        begins = [starts.get(axis, 0) for axis in axes]
        ends = [begin + sizes[axis] for begin, axis in zip(begins, axes, strict=True)]
        x = g.op("Slice", x, g.sizes(begins), g.sizes(ends), _ints(axes))
    collapsed = layout.collapsed_slice_dims
    return g.op("Squeeze", x, _ints(collapsed)) if collapsed else x


def _split(g: OnnxGraph, eqn: JaxprEqn, x: Value) -> Any:
    ends, axis = np.cumsum(eqn.params["sizes"]), _ints([eqn.params["axis"]])
    spans = zip(ends - eqn.params["sizes"], ends, strict=True)
    return [g.op("Slice", x, _ints([start]), _ints([end]), axis) for start, end in spans]


def _reverse(g: OnnxGraph, eqn: JaxprEqn, x: Value) -> Value:
    axes = _ints(eqn.params["dimensions"])
    for axis in axes.tolist():  # not every runtime slices backward
        x = g.op("Gather", x, np.arange(shapes_of(eqn)[0][axis])[::-1], axis=axis)
    return x


def _pad(g: OnnxGraph, eqn: JaxprEqn, x: Value, value: Value) -> Value:
    before, after, between = zip(*eqn.params["padding_config"], strict=True)
    if any(between):
        raise NotImplementedError("padding between elements")
    return g.op("Pad", x, _ints(before + after), value)


def _concatenate(g: OnnxGraph, eqn: JaxprEqn, *xs: Value) -> Value:
    """`jnp.pad` joins empty arrays, and to ONNX's Reshape a size of 0 means something else."""
    filled = [x for x, shape in zip(xs, shapes_of(eqn), strict=False) if 0 not in shape]
    return g.op("Concat", *filled, axis=eqn.params["dimension"])


def _stack(g: OnnxGraph, eqn: JaxprEqn, *xs: Value) -> Value:
    axis = eqn.params["axis"]
    return g.op("Concat", *(g.op("Unsqueeze", x, _ints([axis])) for x in xs), axis=axis)


def _unstack(g: OnnxGraph, eqn: JaxprEqn, x: Value) -> Any:
    return [g.op("Gather", x, _ints(n), axis=eqn.params["axis"]) for n in range(len(eqn.outvars))]


def _size(g: OnnxGraph, size: Any, dtype: np.dtype) -> Value:
    return g.op("Cast", g.op("Squeeze", g.sizes([size])), to=tensor_type(dtype))


def _iota(g: OnnxGraph, eqn: JaxprEqn) -> Value:
    (shape,), axis, dtype = shapes_of(eqn), eqn.params["dimension"], _dtype(eqn)
    counted = g.op("Range", np.zeros((), dtype), _size(g, shape[axis], dtype), np.ones((), dtype))
    alone = [-1 if other == axis else 1 for other in range(len(shape))]
    return g.op("Expand", g.reshape(counted, alone), g.sizes(shape))


def _dot(g: OnnxGraph, eqn: JaxprEqn, a: Value, b: Value) -> Value:
    (inner_a, inner_b), (batch_a, batch_b) = eqn.params["dimension_numbers"]
    shape_a, shape_b, shape = shapes_of(eqn)
    free_a = [axis for axis in range(len(shape_a)) if axis not in (*inner_a, *batch_a)]
    free_b = [axis for axis in range(len(shape_b)) if axis not in (*inner_b, *batch_b)]
    a = g.transpose(a, [*batch_a, *free_a, *inner_a])
    b = g.transpose(b, [*batch_b, *inner_b, *free_b])
    if len(inner_a) == len(free_b) == 1 and (len(free_a) == 1 or not batch_a):
        return g.op("MatMul", a, b)
    batch, rows, inner = ([shape_a[axis] for axis in axes] for axes in (batch_a, free_a, inner_a))
    a = g.reshape(a, [*batch, math.prod(rows), math.prod(inner)])
    b = g.reshape(b, [*batch, math.prod(inner), math.prod(shape_b[axis] for axis in free_b)])
    return g.reshape(g.op("MatMul", a, b), shape)


def _convolve(g: OnnxGraph, eqn: JaxprEqn, x: Value, kernel: Value) -> Value:
    p, layout = eqn.params, eqn.params["dimension_numbers"]
    if set(p["lhs_dilation"]) != {1} or p["batch_group_count"] != 1:
        raise NotImplementedError("a transposed convolution")
    y = g.op(
        "Conv",
        g.transpose(x, layout.lhs_spec),
        g.transpose(kernel, layout.rhs_spec),
        strides=list(p["window_strides"]),
        pads=np.transpose(p["padding"]).ravel().tolist(),
        dilations=list(p["rhs_dilation"]),
        group=p["feature_group_count"],
    )
    return g.transpose(y, np.argsort(layout.out_spec).tolist())


def _pool(g: OnnxGraph, eqn: JaxprEqn, x: Value) -> Value:
    window, strides = eqn.params["window_dimensions"], eqn.params["window_strides"]
    dilations = {*eqn.params["base_dilation"], *eqn.params["window_dilation"]}
    if len(window) != 4 or {*window[::3], *strides[::3], *dilations} != {1}:
        raise NotImplementedError("pooling over other axes than rows and columns")
    pads = np.transpose(eqn.params["padding"][1:3]).ravel().tolist()
    options = {"kernel_shape": list(window[1:3]), "strides": list(strides[1:3]), "pads": pads}
    x = g.transpose(x, (0, 3, 1, 2))
    if eqn.primitive.name == "reduce_window_max":
        return g.transpose(g.op("MaxPool", x, **options), (0, 2, 3, 1))
    mean = g.transpose(g.op("AveragePool", x, count_include_pad=1, **options), (0, 2, 3, 1))
    return g.op("Mul", mean, np.array(math.prod(window), _dtype(eqn)))


def _select(g: OnnxGraph, eqn: JaxprEqn, which: Value, *cases: Value) -> Value:
    if len(cases) != 2:
        raise NotImplementedError("a choice among more than two")
    if eqn.invars[0].aval.dtype != bool:  # type: ignore[attr-defined]
        which = g.op("Cast", which, to=tensor_type(bool))
    return g.op("Where", which, cases[1], cases[0])


def _add(g: OnnxGraph, eqn: JaxprEqn, *xs: Value) -> Value:
    """OpenCV joins a sum to the convolution before it, and then cannot broadcast."""
    *shapes, whole = shapes_of(eqn)
    if len(whole) == 4 and all(isinstance(x, str) for x in xs):
        for n, shape in enumerate(shapes):
            if shape[1:3] == (1, 1) != whole[1:3] and shape[3] > 1:
                first = g.op(
                    "Expand", g.transpose(xs[n], (0, 3, 1, 2)), g.sizes([1, 1, *whole[1:3]])
                )
                return g.op("Add", g.transpose(first, (0, 2, 3, 1)), xs[1 - n])
    # OpenCV takes a product's bias only as a vector.
    is_bias = isinstance(xs[1], np.ndarray) and xs[1].ndim and xs[1].size == xs[1].shape[-1]
    if is_bias and len(shapes_of(eqn)[0]) == np.ndim(xs[1]):
        return g.op("Add", xs[0], np.ravel(xs[1]))
    return g.op("Add", *xs)


def _subtract(g: OnnxGraph, eqn: JaxprEqn, a: Value, b: Value) -> Value:
    """A runtime folds only a sum into the convolution before it."""
    return g.op("Sub", a, b) if isinstance(b, str) else g.op("Add", a, -b)


def _round(g: OnnxGraph, eqn: JaxprEqn, x: Value) -> Value:
    if eqn.params["rounding_method"] != lax.RoundingMethod.TO_NEAREST_EVEN:
        raise NotImplementedError("rounding away from zero")
    return g.op("Round", x)


def _same(kind: str) -> Rule:
    return lambda g, eqn, *xs: g.op(kind, *xs)


def _reduce(kind: str) -> Rule:
    return lambda g, eqn, x: g.op(
        kind, x, _ints(eqn.params["axes"]), keepdims=0, noop_with_empty_axes=1
    )


RULES: dict[str, Rule] = {
    **{name: _same(kind) for name, kind in _SAME.items()},
    **{f"reduce_{name}": _reduce(f"Reduce{name.title()}") for name in ("sum", "max", "min")},
    "add": _add,
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "conv_general_dilated": _convolve,
    "convert_element_type": lambda g, eqn, x: g.op("Cast", x, to=tensor_type(_dtype(eqn))),
    "dim_as_value": lambda g, eqn: _size(g, eqn.params["dim"], _dtype(eqn)),
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "erfc": lambda g, eqn, x: g.op("Sub", np.ones((), _dtype(eqn)), g.op("Erf", x)),
    "expm1": lambda g, eqn, x: g.op("Sub", g.op("Exp", x), np.ones((), _dtype(eqn))),
    "gather": _gather,
    "integer_pow": lambda g, eqn, x: g.op("Pow", x, np.array(eqn.params["y"], _dtype(eqn))),
    "iota": _iota,
    "log1p": lambda g, eqn, x: g.op("Log", g.op("Add", x, np.ones((), _dtype(eqn)))),
    "ne": lambda g, eqn, a, b: g.op("Not", g.op("Equal", a, b)),
    "pad": _pad,
    "reduce_window_max": _pool,
    "reduce_window_sum": _pool,
    "reshape": _reshape,
    "rev": _reverse,
    "rsqrt": lambda g, eqn, x: g.op("Reciprocal", g.op("Sqrt", x)),
    "round": _round,
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "square": lambda g, eqn, x: g.op("Mul", x, x),
    "squeeze": lambda g, eqn, x: g.op("Squeeze", x, _ints(eqn.params["dimensions"])),
    "stack": _stack,
    "sub": _subtract,
    "transpose": lambda g, eqn, x: g.transpose(x, eqn.params["permutation"]),
    "unstack": _unstack,
}
