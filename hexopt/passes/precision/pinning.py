"""`--keep-fp32`: marks the nodes that the user names, before any rewrite has renamed them."""

import re
from collections.abc import Sequence

import onnx_ir as ir

from hexopt.base.errors import UsageError
from hexopt.base.options import nearest_name
from hexopt.expr.scalar import HALVES
from hexopt.graph import fused
from hexopt.graph.edit import nodes_in
from hexopt.graph.pins import pin, unpin


def pin_nodes(model: ir.Model, patterns: Sequence[str], notes: list[str]) -> None:
    for pattern in patterns:
        found = matching(pattern, _nodes(model))
        for node in found:
            pin(node)
        if not found and _is_a_result(model):
            notes.append(f"--keep-fp32 {pattern!r} matches no node; the model has been optimized, which renames them")
        elif not found:
            known = [name for node in _nodes(model) for name in _names_of(node)]
            guess = f"*{pattern}*" if any(pattern in name for name in known) else nearest_name(pattern, known)
            cure = f"did you mean {guess!r}?" if guess else "give the name of a node or of its output, or an operator"
            raise UsageError(f"--keep-fp32 {pattern!r} matches no node; {cure}")


def matching(pattern: str, nodes: Sequence[ir.Node]) -> list[ir.Node]:
    """A node answers to its name, to those of its outputs, and to its operator."""
    # Not fnmatch, since names hold brackets.
    wanted = re.compile(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), re.DOTALL)
    return [node for node in nodes if any(map(wanted.fullmatch, _names_of(node)))]


def _names_of(node: ir.Node) -> list[str]:
    return [name for name in (node.name, *(value.name for value in node.outputs), node.op_type) if name]


def unpin_nodes(model: ir.Model) -> None:
    for node in _nodes(model):
        unpin(node)


def _nodes(model: ir.Model) -> list[ir.Node]:
    functions = [function for function in model.functions.values() if function.domain != fused.DOMAIN]
    return [node for graph in (model.graph, *functions) for node in nodes_in(graph)]


def _is_a_result(model: ir.Model) -> bool:
    """The same command, run on its own result, is to succeed."""
    weights = model.graph.initializers.values()
    return fused.DOMAIN in model.opset_imports or any(value.dtype in HALVES for value in weights)
