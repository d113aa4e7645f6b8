"""Groups the nodes that hexopt can run into fused nodes, each of which becomes one kernel where sizes allow."""

from collections.abc import Iterator

import onnx_ir as ir

from hexopt.graph import fused
from hexopt.graph.edit import is_standard, nodes_in, subgraphs
from hexopt.ops.kind import Kind
from hexopt.passes.families import CONTROL_FLOW, PRODUCTS
from hexopt.passes.fusion.extraction import Extractor
from hexopt.passes.fusion.grouping import form_groups
from hexopt.passes.fusion.groups import Group, GroupGraph
from hexopt.passes.fusion.legality import has_convolution, is_attention
from hexopt.passes.fusion.profit import Profit
from hexopt.passes.fusion.refusals import Refusal, refusals
from hexopt.passes.fusion.survey import Survey
from hexopt.passes.strictness import nodes_that_decide_sizes
from hexopt.rewrite.context import Context

__all__ = ["Refusal", "fuse", "refusals"]


def fuse(context: Context) -> int:
    """Nodes that can share a kernel become one fused node."""
    main = context.model.graph
    strict = nodes_that_decide_sizes(main, context.analysis)
    bodies = list(_bodies_to_fuse(context, strict)) if context.options.precision != "fp32" else []
    return sum(_fuse(context, graph, strict) for graph in [*reversed(bodies), main])


def _bodies_to_fuse(context: Context, strict: set[ir.Node]) -> Iterator[ir.Graph]:
    """The provider fuses the other bodies itself, and packs their weights. But it cannot see whether their results
    decide a size, so it must multiply in strict float32."""
    for owner in nodes_in(context.model.graph):
        for body in subgraphs(owner) if is_standard(owner, *CONTROL_FLOW) else ():
            products = [node for node in body if is_standard(node, *PRODUCTS)]
            if all(context.analysis.get(node.outputs[0]) for node in products) and not strict.issuperset(products):
                yield body


def _fuse(context: Context, nodes: ir.Graph, strict: set[ir.Node]) -> int:
    model = context.model
    survey = Survey(nodes, context.analysis, strict=strict)
    graph = GroupGraph(survey)
    form_groups(graph, profit := Profit(graph, context.options))
    groups = [group for group in graph.in_order() if group.kind is not None]
    if not groups:
        return 0
    extractor = Extractor(model, context.editor, context.analysis)
    for group in groups:
        may_round = group.kind in (Kind.CONTRACTION, Kind.OPAQUE)
        call = extractor.extract(group, _op_type(group, survey), profit.precision(group) if may_round else "fp32")
        context.members[call] = group.nodes
    extractor.connect()
    model.opset_imports[fused.DOMAIN] = fused.VERSION
    model.ir_version = max(model.ir_version, fused.IR_VERSION)
    return len(groups)


def _op_type(group: Group, survey: Survey) -> str:
    kinds = {survey.members[node].kind for node in group.nodes}
    if is_attention(group):
        return "FusedAttention"
    if has_convolution(group):
        return "FusedConv"
    return "FusedMatMul" if Kind.CONTRACTION in kinds else "FusedReduce" if Kind.REDUCTION in kinds else "FusedMap"
