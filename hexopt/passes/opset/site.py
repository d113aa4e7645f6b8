"""What an adapter works with: one node, what is known of its operands, and the means to edit around it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike, NDArray

from hexopt.base.errors import ModelError
from hexopt.graph.edit import Editor, label
from hexopt.graph.skeleton import graphs_in, skeleton


class ConversionError(ModelError):
    """The model cannot be moved to the opset that was asked for."""


class Conversion:
    """A model on its way to the opset `target`."""

    def __init__(self, model: ir.Model, target: int) -> None:
        self.model = model
        self.target = target
        self.inferred: dict[ir.Value, ir.Value] = {}
        self.editor = Editor(model)

    def infer(self) -> None:
        """Finds the types and shapes of all operands, without trusting the shapes that the file gives to results."""
        proto = skeleton(self.model).proto
        _forget_shapes(proto.graph)
        try:
            proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise ConversionError(
                f"ONNX's shape inference rejects the model: {' '.join(str(error).split())}"
            ) from error
        twins = zip(self.model.graph.all_nodes(), ir.serde.deserialize_graph(proto.graph).all_nodes(), strict=True)
        for node, twin in twins:
            pairs = zip(node.inputs, twin.inputs, strict=True)
            self.inferred.update((value, inferred) for value, inferred in pairs if value and inferred)


@dataclass(frozen=True)
class Site:
    conversion: Conversion
    node: ir.Node

    def refusal(self, reason: str) -> ConversionError:
        return ConversionError(f"{self.node.op_type} node {label(self.node)!r}: {reason}")

    def input(self, index: int) -> ir.Value:
        value = self.node.inputs[index] if index < len(self.node.inputs) else None
        if value is None:
            raise self.refusal(f"input {index} is missing")
        return value

    def inferred(self, index: int) -> ir.Value:
        """A stand-in for an input, with as much of its type and shape as is known."""
        return self.conversion.inferred.get(self.input(index), ir.Value())

    def known(self, index: int) -> NDArray[Any] | None:
        """The value of an input, if it is a constant."""
        value = self.input(index)
        tensor = None if value.is_graph_input() else ir.convenience.get_const_tensor(value)
        return None if tensor is None else tensor.numpy()

    def take(self, name: str, default: Any = None) -> Any:
        """Removes an attribute and returns its value."""
        attribute = self.node.attributes.pop(name, None)
        return default if attribute is None else attribute.value

    def set(self, **attributes: Any) -> None:
        for attribute in ir.convenience.convert_attributes(attributes):
            self.node.attributes.add(attribute)

    def set_input(self, index: int, value: ir.Value) -> None:
        self.node.resize_inputs(max(len(self.node.inputs), index + 1))
        self.node.replace_input_with(index, value)

    def emit(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """Puts a new node before this one."""
        return self.conversion.editor.insert(self.node, op_type, inputs, attributes).outputs[0]

    def constant(self, value: ArrayLike, dtype: DTypeLike) -> ir.Value:
        """A node, since ONNX's inference of a subgraph does not read the initializers of the main graph."""
        with np.errstate(over="ignore"):  # a float32 bound is infinite in float16
            return self.emit("Constant", value=ir.tensor(np.array(value, dtype)))

    def become(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> None:
        """Makes the node a different one with the same outputs."""
        self.node.op_type = op_type
        self.node.attributes.clear()
        self.set(**attributes)
        self.node.resize_inputs(len(inputs))
        for index, value in enumerate(inputs):
            self.node.replace_input_with(index, value)


def _forget_shapes(graph: onnx.GraphProto) -> None:
    given = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    for value in (*graph.value_info, *graph.output):
        if value.type.HasField("tensor_type") and value.name not in given:
            value.type.tensor_type.ClearField("shape")
    for node in graph.node:
        for inner in graphs_in(node):
            _forget_shapes(inner)
