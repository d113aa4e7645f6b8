"""What must stay in strict float32 in every mode, because rounding there would change shapes."""

import onnx_ir as ir

from hexopt.graph.edit import reads, subgraphs
from hexopt.graph.shapes import Analysis
from hexopt.ops.deciding import deciding_inputs


def nodes_that_decide_sizes(graph: ir.Graph, analysis: Analysis) -> set[ir.Node]:
    pending = [value for node in graph for value in _deciding_inputs(node)]
    found: set[ir.Node] = set()
    while pending:
        value = pending.pop()
        # Arithmetic on sizes is exact, whatever computed the tensor that they are the sizes of.
        if value is None or analysis.values(value) is not None or (node := value.producer()) is None or node in found:
            continue
        found.add(node)
        if node.op_type not in ("Shape", "Size"):
            pending += reads(node)
    return found


def _deciding_inputs(node: ir.Node) -> list[ir.Value | None]:
    if subgraphs(node):  # a condition or a trip count may come from anything that goes in
        return list(reads(node))
    return list(deciding_inputs(node).values())
