"""Work that need not be inside an If, a Loop or a Scan."""

import onnx_ir as ir

from hexopt.expr.facts import ShapeError
from hexopt.expr.index import loop_index
from hexopt.expr.scalar import TYPES, Checked, walk
from hexopt.expr.size import is_nonnegative
from hexopt.graph.constants import operation_key
from hexopt.graph.edit import is_standard, nodes_in, subgraphs
from hexopt.graph.shapes import Analysis
from hexopt.ops import Unsupported
from hexopt.rewrite.context import Context


def inline_constant_ifs(context: Context) -> int:
    """An If whose condition is known becomes the branch that it takes."""
    inlined = 0
    for node in [node for node in nodes_in(context.model.graph) if is_standard(node, "If")]:
        condition = context.analysis.values(node.inputs[0]) if node.graph is not None and node.inputs[0] else None
        if condition not in ((0,), (1,)):
            continue
        branch = node.attributes["then_branch" if condition == (1,) else "else_branch"].as_graph()
        if len(branch.outputs) != len(node.outputs):
            continue
        results = list(branch.outputs)
        branch.outputs.clear()
        for value in list(branch.initializers.values()):
            context.editor.graph.register_initializer(branch.initializers.pop(value.name or ""))
        for inner in list(branch):
            context.editor.move(inner, before=node)
        for value in results:
            value.shape = None  # what a branch declares is only a hint
        for old, new in zip(node.outputs, results, strict=True):
            context.editor.replace(old, new)
        context.editor.discard([*node.outputs, *results])
        inlined += 1
    return inlined


def hoist_invariants(context: Context) -> int:
    """What is the same in every turn of a Loop or a Scan is computed once, before it."""
    hoisted = 0
    # Inner loops first, so that a node leaves all of them in one sweep.
    for loop in [node for node in nodes_in(context.model.graph) if is_standard(node, "Loop", "Scan")][::-1]:
        (body,), runs = subgraphs(loop), _runs_at_least_once(loop, context.analysis)
        for node in list(body):
            invariant = all(value is None or value.graph is not body for value in node.inputs)
            # A dequantized weight would be stored as floats.
            if not invariant or is_standard(node, "Identity", "DequantizeLinear") or operation_key(node) is None:
                continue
            if runs or _cannot_fail(node, context.analysis):
                copy = context.editor.insert(loop, node.op_type, node.inputs, node.attributes, len(node.outputs))
                context.analysis.visit([copy])
                for old, new in zip(node.outputs, copy.outputs, strict=True):
                    context.editor.replace(old, new)
                context.editor.discard(node.outputs)
                hoisted += 1
    return hoisted


def _runs_at_least_once(loop: ir.Node, analysis: Analysis) -> bool:
    if loop.op_type == "Loop":
        known = [(1,) if value is None else analysis.values(value) for value in loop.inputs[:2]]
        return all(values and is_nonnegative(values[0] - 1) for values in known)
    last, axes = loop.inputs[-1], loop.attributes.get_ints("scan_input_axes") or [0]
    info = analysis.get(last) if last and analysis.opset >= 9 else None
    return (
        info is not None and -len(info.shape) <= axes[-1] < len(info.shape) and is_nonnegative(info.shape[axes[-1]] - 1)
    )


def _cannot_fail(node: ir.Node, analysis: Analysis) -> bool:
    """A loop that runs no turn must not fail on the work that it would have done."""
    if not all((info := analysis.get(value)) and info.dtype in TYPES for value in node.inputs if value is not None):
        return False
    assumed = len(analysis.facts.assumed)
    try:
        outputs = [output for output in analysis.lower(node) if output.length != 0]
        elements = [output.flat(loop_index("i", output.length)) for output in outputs]
    except (Unsupported, ShapeError):
        return False
    checks = any(isinstance(part, Checked) for element in elements for part in walk(element))
    return not checks and len(analysis.facts.assumed) == assumed
