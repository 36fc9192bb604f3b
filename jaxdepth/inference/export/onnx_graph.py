"""An ONNX graph under construction, whose shapes may hold JAX's symbolic sizes."""

import ast
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 20, 9  # the first with Gelu; ONNX Runtime 1.17 and later run these
_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul"}

Value = str | np.ndarray  # a node's output, or a constant


def tensor_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class OnnxGraph:
    """From the input `image`, whose shape names the symbolic sizes, to maps of its size."""

    def __init__(self, shape: Sequence[Any]) -> None:
        self._shape = [size if isinstance(size, int) else str(size) for size in shape]
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._sizes: dict[str, str] = {}
        self.scope = ""  # the start of each new node's name

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        names, output = list(map(self._name, inputs)), f"{self.scope}{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output], output, **attributes))
        return output

    def sizes(self, shape: Sequence[Any]) -> Value:
        """An int64 vector."""
        if all(isinstance(size, int | np.integer) for size in shape):
            return np.array(shape, np.int64)
        parts = [self._size(ast.parse(str(size), mode="eval").body) for size in shape]
        return self.op("Concat", *parts, axis=0)

    def reshape(self, x: Value, shape: Sequence[Any]) -> str:
        if sum(not isinstance(size, int) for size in shape) == 1:
            shape = [size if isinstance(size, int) else -1 for size in shape]
        return self.op("Reshape", x, self.sizes(shape))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if isinstance(x, np.ndarray):
            return x.transpose(order)
        return x if list(order) == sorted(order) else self.op("Transpose", x, perm=list(order))

    def model(self, outputs: dict[str, Value], notes: dict[str, str]) -> onnx.ModelProto:
        last = [helper.make_node("Identity", [self._name(x)], [k], k) for k, x in outputs.items()]
        image, *results = (
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
            for name, shape in {
                "image": self._shape,
                **dict.fromkeys(outputs, self._shape[:3]),
            }.items()
        )
        nodes, needed = [], set(outputs)
        for node in reversed([*self._nodes, *last]):
            if node.output[0] in needed:
                nodes.append(node)
                needed.update(node.input)
        constants = [constant for constant in self._constants if constant.name in needed]
        graph = helper.make_graph(nodes[::-1], "depth", [image], results, constants)
        model = helper.make_model(
            graph,
            producer_name="jaxdepth",
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
        helper.set_model_props(model, notes)
        return model

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _size(self, expression: ast.expr) -> Value:
        match expression:
            case ast.Constant(value):
                return np.array([value], np.int64)
            case ast.Name(name):
                if name not in self._sizes:
                    axis = self._shape.index(name)
                    self._sizes[name] = self.op("Shape", "image", start=axis, end=axis + 1)
                return self._sizes[name]
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return self.op(_ARITHMETIC[type(sign)], self._size(left), self._size(right))
        raise NotImplementedError(f"the size {ast.unparse(expression)}")
