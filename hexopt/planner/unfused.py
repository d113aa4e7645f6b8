"""What the operators inside fused nodes would cost one by one, each reading its operands from memory."""

from collections.abc import Hashable, Mapping, Sequence

import onnx_ir as ir

from hexopt.expr.facts import Facts
from hexopt.expr.size import evaluate
from hexopt.graph import fused
from hexopt.graph.constants import operation_key
from hexopt.kernels import Gpu, Target, launches_for
from hexopt.kernels.cost import Cost, cost_of
from hexopt.ops import Tensor, TensorInfo, lower
from hexopt.ops.results import Result, result_of, storage_of


class Unfused:
    """A reshape and arithmetic on sizes are free. An operator that fusion copied into several nodes counts once."""

    def __init__(self, gpu: Gpu) -> None:
        self.cost = Cost()
        self._gpu, self._facts = gpu, Facts()
        self._numbers: dict[Hashable, int] = {}  # of the distinct computations so far
        self._known: dict[Hashable, list[tuple[ir.Node, Cost]]] = {}
        self._graphs: dict[fused.Body, ir.Function] = {}

    def add(self, call: ir.Node, infos: Mapping[ir.Value, TensorInfo]) -> None:
        """`infos` gives the sizes of the node's inputs in numbers."""
        body, precision = fused.body_of(call), call.attributes["precision"].as_string()
        if body not in self._graphs:
            self._graphs[body] = ir.serde.deserialize_function(body.function)
        graph, operands = self._graphs[body], tuple(infos[value] for value in call.inputs if value)
        if (key := (body, precision, operands)) not in self._known:
            self._known[key] = self._costs(graph, body.opset, precision, operands)
        meanings: dict[ir.Value | None, Hashable] = dict(zip(graph.inputs, call.inputs, strict=True))
        for node, cost in self._known[key]:
            if fused.is_for_storage(node):
                meanings[node.outputs[0]] = meanings.get(node.inputs[0]) if node.inputs else None
                continue
            if (computation := (operation_key(node) or node, *map(meanings.get, node.inputs))) not in self._numbers:
                self._numbers[computation] = len(self._numbers)
                self.cost += cost
            meanings |= {value: (self._numbers[computation], n) for n, value in enumerate(node.outputs)}

    def _costs(
        self, graph: ir.Function, opset: int, precision: str, operands: Sequence[TensorInfo]
    ) -> list[tuple[ir.Node, Cost]]:
        facts, costs = self._facts, []
        tensors = {value: Tensor.described(facts, info) for value, info in zip(graph.inputs, operands, strict=True)}
        for node in graph:
            wanted = []
            for value, tensor in zip(node.outputs, lower(node, tensors.__getitem__, opset, facts), strict=True):
                is_written = node.op_type == "Constant"  # into the kernels that read it
                tensors[value] = tensor if is_written else Tensor.described(facts, tensor.info)
                is_used = bool(value.uses()) or value.is_graph_output()
                is_free = is_written or fused.is_for_storage(node)
                if is_used and not is_free and tensor.length != 0 and tensor.info.values is None:
                    wanted.append(storage_of(tensor) or result_of(tensor))
            results = [buffer for buffer in wanted if isinstance(buffer, Result)]
            launches = launches_for(results, Target(facts, self._gpu, precision))
            costs.append((node, cost_of(launches, self._gpu, lambda size: evaluate(size, {}))))
        return costs
