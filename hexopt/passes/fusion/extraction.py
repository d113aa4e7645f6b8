"""A group of nodes becomes a function, and a fused node that calls it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from hexopt.expr.size import Size, Symbol
from hexopt.graph.constants import constant_of
from hexopt.graph.edit import Editor
from hexopt.graph.fused import STORAGE_PREFIX, Body
from hexopt.graph.shapes import Analysis
from hexopt.graph.wrapping import insert_call
from hexopt.ops.functions import implied_attributes
from hexopt.ops.registry import settings_of
from hexopt.passes.fusion.groups import Group
from hexopt.passes.fusion.parameters import is_all_zeros
from hexopt.passes.fusion.sizes import SizeSpeller


class _Function:
    """A group's body. Its names are only numbers, so equal groups give equal bodies."""

    def __init__(self, group: Group, op_type: str, analysis: Analysis) -> None:
        self._analysis = analysis
        self._nodes: list[ir.Node] = []
        self._speller = SizeSpeller(self, self._find_size)
        made = {value for node in group.nodes for value in node.outputs}
        outside = {value: None for node in group.nodes for value in node.inputs if value and value not in made}
        settings = {value for node in group.nodes for value in settings_of(node, analysis.opset)}
        self.operands = [value for value in group.operands if value not in settings]
        self.sizes: list[Size] = []  # those that the operands' shapes do not give
        self._sizes_input = ir.Value(name="sizes")
        self._inner = {value: ir.Value(name=f"operand{n}") for n, value in enumerate(self.operands)}
        inputs = [self._sizes_input, *self._inner.values()]
        for value in outside:
            if value not in self._inner:
                self._inner[value] = self._embed(value)
        for node in group.nodes:
            given = {**implied_attributes(node, analysis.opset), **node.attributes}
            attributes = [_bare(given[name]) for name in sorted(given)]
            copy = self._append(
                node.op_type, [v and self._inner[v] for v in node.inputs], attributes, len(node.outputs)
            )
            for value, inner in zip(node.outputs, copy.outputs, strict=True):
                self._inner[value], inner.name = inner, inner.name if value.name else ""  # a skipped one stays so
        outputs = [self._inner[value] for value in group.outputs]
        graph = ir.Graph(inputs, outputs, nodes=self._nodes, opset_imports={"": analysis.opset})
        for node in graph:
            node.name = None
        self.body = Body.define(op_type, graph)

    def constant(self, contents: np.ndarray) -> ir.Value:
        return self.node("Constant", value=ir.tensor(contents))

    def node(self, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        return self._append(op_type, inputs, ir.convenience.convert_attributes(attributes), 1).outputs[0]

    def _append(
        self, op_type: str, inputs: Sequence[ir.Value | None], attributes: Iterable[ir.Attr], outputs: int
    ) -> ir.Node:
        names = [f"v{len(self._nodes)}" + (f"_{position}" if position else "") for position in range(outputs)]
        self._nodes.append(ir.Node("", op_type, inputs, attributes, outputs=[ir.Value(name=name) for name in names]))
        return self._nodes[-1]

    def _embed(self, value: ir.Value) -> ir.Value:
        if (tensor := constant_of(value)) is not None:
            return self._zeros(tensor) if tensor.size > 1 and is_all_zeros(tensor) else self.constant(tensor.numpy())
        info = self._analysis[value]
        result = self._speller.vector(info.values)
        if len(info.shape) != 1:
            result = self.node("Reshape", result, self._speller.vector(info.shape))
        return result if info.dtype == ir.DataType.INT64 else self.node("Cast", result, to=int(info.dtype))

    def _zeros(self, tensor: ir.TensorProtocol) -> ir.Value:
        zero = ir.tensor(np.zeros(1, tensor.dtype.numpy()))
        zeros = self.node("ConstantOfShape", self._speller.vector(tuple(tensor.shape.numpy())), value=zero)
        zeros.name = f"{STORAGE_PREFIX}_{zeros.name}"
        return zeros

    def _find_size(self, size: Size) -> ir.Value:
        for operand in self.operands:
            if size in (shape := self._analysis[operand].shape):
                return self._speller.dimension(self._inner[operand], shape.index(size))
        self.sizes.append(size)
        return self._speller.element(self._sizes_input, len(self.sizes) - 1)


def _bare(attribute: ir.Attr) -> ir.Attr:
    """A copy without names or doc strings."""
    is_tensor = attribute.type is ir.AttributeType.TENSOR
    return ir.Attr(attribute.name, attribute.type, ir.tensor(attribute.value.numpy()) if is_tensor else attribute.value)


class Extractor:
    """The graph is rewired last, since a node may be copied into several groups."""

    def __init__(self, model: ir.Model, editor: Editor, analysis: Analysis) -> None:
        self._model, self._editor, self._analysis = model, editor, analysis
        self._speller = SizeSpeller(self, self._find_size)
        self._calls: list[tuple[Group, ir.Node]] = []
        self._root: ir.Node
        self._names: set[str] = set()

    def extract(self, group: Group, op_type: str, precision: str) -> ir.Node:
        self._root = root = group.nodes[-1]
        function = _Function(group, op_type, self._analysis)
        inputs = [self._speller.vector(tuple(function.sizes)), *function.operands]
        call = insert_call(self._model, self._editor, root, function.body, inputs, precision)
        if root.name and root.name not in self._names:
            call.name = root.name
            self._names.add(root.name)
        self._calls.append((group, call))
        return call

    def connect(self) -> None:
        for group, call in self._calls:
            for old, new in zip(group.outputs, call.outputs, strict=True):
                self._editor.supersede(old, new)
        self._editor.discard(value for group, _ in self._calls for value in group.outputs)
        self._model.graph.sort()  # a group's first result may be read before its last node stood

    def constant(self, contents: np.ndarray) -> ir.Value:
        return self._editor.constant(contents)

    def node(self, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        return self._editor.insert(self._root, op_type, inputs, attributes).outputs[0]

    def _find_size(self, size: Size) -> ir.Value | None:
        return self._speller.dimension(*self._analysis.origins[size]) if isinstance(size, Symbol) else None
