"""Writes a graph node by node, as a tracing exporter does: nothing is shared, folded or fused."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
Dims = Sequence[int | str]


def noise(*shape: int) -> NDArray[np.float32]:
    """An input that is the same every time, and unlike any weight."""
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


class Builder:
    """`g.Add(x, 1.0)` adds a node. An operand that is not a value becomes a `Constant`: float32, or int64."""

    def __init__(self, name: str, opset: int) -> None:
        self.opset = opset
        self._graph = ir.Graph([], [], nodes=[], name=name, opset_imports={"": opset})
        self._rng = np.random.default_rng(0)

    def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
        return partial(self._node, op_type)

    def input(self, name: str, dims: Dims, dtype: ir.DataType = ir.DataType.FLOAT) -> ir.Value:
        value = ir.val(name, dtype, dims)
        self._graph.inputs.append(value)
        return value

    def weight(
        self, name: str, *dims: int, mean: float = 0, deviation: float = 0.1, dtype: ir.DataType = ir.DataType.FLOAT
    ) -> ir.Value:
        array = self._rng.standard_normal(dims, np.float32) * deviation + mean
        value = ir.val(name, dtype, dims, const_value=ir.tensor(array.astype(dtype.numpy(), copy=False), name=name))
        self._graph.register_initializer(value)
        return value

    def size(self, x: ir.Value, axis: int) -> ir.Value:
        return self.Gather(self.Shape(x), axis, axis=0)

    def shape(self, *sizes: ir.Value | int) -> ir.Value:
        return self.Concat(*([size] if isinstance(size, int) else self.unsqueeze(size, 0) for size in sizes), axis=0)

    def unsqueeze(self, x: ir.Value, *axes: int) -> ir.Value:
        return self.Unsqueeze(x, axes=axes) if self.opset < 13 else self.Unsqueeze(x, axes)

    def mean(self, x: ir.Value) -> ir.Value:
        """Over the last axis, which stays."""
        return self.ReduceMean(x, axes=[-1]) if self.opset < 18 else self.ReduceMean(x, [-1])

    def finish(self, outputs: Mapping[str, tuple[ir.Value, Dims]], dtype: ir.DataType = ir.DataType.FLOAT) -> ir.Model:
        for name, (value, dims) in outputs.items():
            value.name, value.type, value.shape = name, ir.TensorType(dtype), ir.Shape(dims)
            self._graph.outputs.append(value)
        ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", self.opset)])
        return ir.Model(self._graph, ir_version=ir_version)

    def _node(self, op_type: str, *operands: Any, **attributes: Any) -> ir.Value:
        return self.several(1, op_type, *operands, **attributes)[0]

    def several(self, outputs: int, op_type: str, *operands: Any, **attributes: Any) -> Sequence[ir.Value]:
        inputs = [each if isinstance(each, ir.Value | None) else self._constant(each) for each in operands]
        node = ir.node(op_type, inputs, attributes, num_outputs=outputs)
        self._graph.append(node)
        return node.outputs

    def _constant(self, numbers: Any) -> ir.Value:
        array = np.asarray(numbers)
        return self.Constant(value=ir.tensor(array.astype(np.float32 if array.dtype.kind == "f" else np.int64)))
