"""The float32 values of a model, and the steps that lead from one to the next, also in and out of subgraphs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from hexopt.graph.constants import constant_of
from hexopt.graph.edit import subgraphs
from hexopt.graph.shapes import Analysis
from hexopt.passes.families import MEASURING
from hexopt.passes.precision.operators import op_of


@dataclass(frozen=True)
class Step:
    """A node, with only its float32 inputs and outputs. Without a node, it hands values to or from a subgraph."""

    op: str
    inputs: list[ir.Value]
    outputs: list[ir.Value]
    node: ir.Node | None = None


class Dataflow:
    def __init__(self, graph: ir.Graph, analysis: Analysis) -> None:
        self.graph, self.analysis = graph, analysis
        self._inferred: dict[ir.Value, ir.DataType] = {}
        self.steps = list(self._steps(graph))  # in order
        self.sources = {value: step for step in self.steps for value in step.outputs}

    def dtype(self, value: ir.Value | None) -> ir.DataType | None:
        """Of a tensor. It is often known where the rank is not."""
        if value is None or not value.name:
            return None
        if (info := self.analysis.get(value)) is not None:
            return info.dtype
        return value.dtype if isinstance(value.type, ir.TensorType) else self._inferred.get(value)

    def floats(self, values: Iterable[ir.Value | None]) -> list[ir.Value]:
        return [value for value in values if value is not None and self.dtype(value) == ir.DataType.FLOAT]

    def constants(self) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
        for value in dict.fromkeys(value for step in self.steps for value in step.inputs):
            if (tensor := constant_of(value)) is not None:
                yield value, tensor

    def _steps(self, graph: ir.Graph) -> Iterator[Step]:
        for node in graph:
            if bodies := subgraphs(node):
                for body in bodies:
                    # Counters and conditions come first, so the lists match from their ends.
                    yield from self._handing(node.inputs, body.inputs)
                    yield from self._steps(body)
                yield from self._handing_back(bodies, node)
            elif op_of(node) not in MEASURING:
                self._infer_types(node)
                yield Step(op_of(node), self.floats(node.inputs), self.floats(node.outputs), node)

    def _handing(self, given: Sequence[ir.Value | None], taken: Sequence[ir.Value]) -> Iterator[Step]:
        for source, target in zip(reversed(given), reversed(taken), strict=False):
            yield Step("Identity", self.floats([source]), self.floats([target]))

    def _handing_back(self, bodies: Sequence[ir.Graph], node: ir.Node) -> Iterator[Step]:
        for target, *sources in zip(reversed(node.outputs), *(reversed(each.outputs) for each in bodies), strict=False):
            if (dtype := self.dtype(sources[0])) is not None:
                self._inferred[target] = dtype
            yield Step("Identity", self.floats(sources), self.floats([target]))

    def _infer_types(self, node: ir.Node) -> None:
        """From the type parameters that its inputs and outputs share."""
        opset = self.analysis.opset
        if all(map(self.dtype, node.outputs)) or not onnx.defs.has(op_of(node), opset):
            return
        if node.op_type == "Cast":
            self._inferred[node.outputs[0]] = ir.DataType(node.attributes["to"].as_int())
        schema = onnx.defs.get_schema(node.op_type, opset)
        bound = {formal(schema.inputs, at).type_str: self.dtype(value) for at, value in enumerate(node.inputs) if value}
        for at, value in enumerate(node.outputs):
            if (dtype := bound.get(formal(schema.outputs, at).type_str)) is not None:
                self._inferred[value] = dtype


def formal(parameters: Sequence[onnx.defs.OpSchema.FormalParameter], at: int) -> onnx.defs.OpSchema.FormalParameter:
    """The last one may be variadic."""
    return parameters[min(at, len(parameters) - 1)]
