"""What must stay in strict float32 in every mode, because rounding there would change shapes or the flow of control."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from hexopt.graph.edit import is_standard, nodes_in, reads, subgraphs
from hexopt.graph.shapes import Analysis
from hexopt.ops.deciding import deciding_inputs
from hexopt.passes.families import MEASURING

Sources = Sequence[ir.Value | None]


def nodes_that_decide_sizes(graph: ir.Graph, analysis: Analysis) -> set[ir.Node]:
    """Also those in its subgraphs."""
    pending = [value for node in nodes_in(graph) for value in _deciding(node)]
    handed = dict(pair for node in nodes_in(graph) for pair in _handed(node))
    found: set[ir.Node] = set()
    seen: set[ir.Value] = set()
    while pending:
        value = pending.pop()
        # Arithmetic on sizes is exact, whatever computed the tensor that they are the sizes of.
        if value is None or value in seen or analysis.values(value) is not None:
            continue
        seen.add(value)
        pending += handed.get(value, ())
        if (node := value.producer()) is not None and node not in found:
            found.add(node)
            if value not in handed and node.op_type not in MEASURING:
                pending += node.inputs
    return found


def _deciding(node: ir.Node) -> Sources:
    if not (bodies := subgraphs(node)):
        return list(deciding_inputs(node).values())
    if is_standard(node, "If"):
        return node.inputs
    if is_standard(node, "Loop"):
        return [*node.inputs[:2], *bodies[0].outputs[:1]]
    if is_standard(node, "Scan") and len(node.inputs) == len(bodies[0].inputs):
        return []
    return [*reads(node), *(value for body in bodies for value in body.outputs)]


def _handed(node: ir.Node) -> Iterator[tuple[ir.Value, Sources]]:
    """The values that control flow passes into or out of a body, each with all that it may be."""
    if not (bodies := subgraphs(node)):
        return
    if is_standard(node, "If"):
        for position, value in enumerate(node.outputs):
            yield value, [each for body in bodies for each in body.outputs[position : position + 1]]
    elif is_standard(node, "Loop", "Scan"):
        # A Loop takes a counter and a condition first, and its body gives a condition first.
        taken, given = (2, 1) if node.op_type == "Loop" else (0, 0)
        for targets in (bodies[0].inputs[taken:], node.outputs):
            for position, value in enumerate(targets):
                yield value, [*node.inputs[taken + position :][:1], *bodies[0].outputs[given + position :][:1]]
