"""From a JAX function to an ONNX model, by walking its jaxpr.

Loops are unrolled, and what depends on the weights alone is computed here. jax2onnx would do this
too, but it pins an old Orbax, and takes no symbolic size through a resize.
"""

import tempfile
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import onnx
import onnxruntime
from jax.extend.core import JaxprEqn, Literal

from jaxdepth.formats.sizes import Size
from jaxdepth.inference.export.graph import NETWORK, OUTPUTS, Graph, signature
from jaxdepth.inference.export.onnx_graph import OnnxGraph, Value
from jaxdepth.inference.export.onnx_operators import OPERATORS
from jaxdepth.inference.export.onnx_rules import RULES
from jaxdepth.kernels import dispatch

_CALLS = {
    "jit",
    "pjit",
    "closed_call",
    "checkpoint",
    "remat2",
    "custom_jvp_call",
    "custom_vjp_call",
}


def to_onnx(function: Graph, notes: dict[str, str], size: Size | None = None) -> bytes:
    """Raises NotImplementedError, which names it, for an operation that has no rule."""
    graph = OnnxGraph((image := signature(size)).shape)
    with dispatch.for_export():
        program = jax.make_jaxpr(function)(image)
    outputs = dict(zip(OUTPUTS, _walk(graph, program, ["image"]), strict=False))
    return _simplified(graph.model(outputs, notes)).SerializeToString()


def _simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX Runtime's basic passes keep to standard operators. They fold each normalisation into
    its convolution, and cancel the transposes between JAX's layout and ONNX's.
    """
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory(prefix="jaxdepth-") as folder:
        options.optimized_model_filepath, options.log_severity_level = f"{folder}/model.onnx", 3
        onnxruntime.InferenceSession(
            model.SerializeToString(),
            options,
            ["CPUExecutionProvider"],
            disabled_optimizers=["MatMulAddFusion"],  # whose Gemm OpenCV cannot read
        )
        simple = onnx.load(options.optimized_model_filepath)
    del simple.opset_import[:], simple.graph.value_info[:]
    simple.opset_import.extend(model.opset_import)
    return simple


def _walk(graph: OnnxGraph, program: Any, inputs: Sequence[Value]) -> list[Value]:
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    values: dict[Any, Value] = dict(zip(jaxpr.invars, inputs, strict=True))
    values.update(zip(jaxpr.constvars, map(np.asarray, constants), strict=True))

    def read(atom: Any) -> Value:
        dtype = atom.aval.dtype
        return np.asarray(atom.val, dtype) if isinstance(atom, Literal) else values[atom]

    for eqn in jaxpr.eqns:
        results = _apply(graph, eqn, [read(atom) for atom in eqn.invars])
        results = results if isinstance(results, list) else [results]
        values.update(zip(eqn.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _apply(graph: OnnxGraph, eqn: JaxprEqn, inputs: list[Value]) -> Any:
    name, params = eqn.primitive.name, eqn.params
    if name in _CALLS:
        return _call(graph, eqn, inputs)
    if name == "scan":
        return _unroll(graph, eqn, inputs)
    if name == "platform_index":  # the form for any platform comes last
        return np.array(len(params["platforms"]) - 1, np.int32)
    if name == "cond" and not isinstance(inputs[0], str):
        return _walk(graph, params["branches"][int(inputs[0])], inputs[1:])
    sizes = [size for variable in eqn.outvars for size in variable.aval.shape]  # type: ignore[attr-defined]
    fixed = name != "dim_as_value" and all(isinstance(size, int) for size in sizes)
    if fixed and not any(isinstance(value, str) for value in inputs):
        return jax.tree.map(np.asarray, eqn.primitive.bind(*inputs, **params))
    if name not in RULES:
        raise NotImplementedError(f"the operation `{name}`")
    return RULES[name](graph, eqn, *inputs)


def _call(graph: OnnxGraph, eqn: JaxprEqn, inputs: list[Value]) -> Any:
    function, body = eqn.params.get("name"), eqn.params.get("jaxpr") or eqn.params["call_jaxpr"]
    if function in OPERATORS and isinstance(inputs[0], str):
        result = OPERATORS[function](graph, eqn, *inputs)
        if result is not NotImplemented:
            return result
    outside = graph.scope
    graph.scope = f"{NETWORK}/" if function == NETWORK else outside
    results, graph.scope = _walk(graph, body, inputs), outside
    return results


def _unroll(graph: OnnxGraph, eqn: JaxprEqn, inputs: list[Value]) -> list[Value]:
    body, length = eqn.params["jaxpr"], eqn.params["length"]
    if eqn.params["reverse"] or not isinstance(length, int):
        raise NotImplementedError("a loop that runs backward, or over the batch")
    # What the loop takes or gives a slice at a time has one axis more outside it.
    inner: Any = getattr(body, "jaxpr", body)
    whole, carried = (
        sum(a.aval.ndim == b.aval.ndim for a, b in zip(outside, inside, strict=True))  # type: ignore[attr-defined]
        for outside, inside in ((eqn.invars, inner.invars), (eqn.outvars, inner.outvars))
    )
    fixed, carry, given = inputs[: whole - carried], inputs[whole - carried : whole], []
    for n in range(length):
        at = np.array(n, np.int64)
        slices = [graph.op("Gather", x, at) if isinstance(x, str) else x[n] for x in inputs[whole:]]
        results = _walk(graph, body, [*fixed, *carry, *slices])
        carry = results[:carried]
        given.append([graph.op("Unsqueeze", y, np.zeros(1, np.int64)) for y in results[carried:]])
    return [*carry, *(graph.op("Concat", *ys, axis=0) for ys in zip(*given, strict=True))]
