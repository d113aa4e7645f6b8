"""Groups the nodes that hexopt can run into fused nodes, each of which becomes one kernel."""

from hexopt.graph import fused
from hexopt.ops.kind import Kind
from hexopt.passes.fusion.extraction import Extractor
from hexopt.passes.fusion.grouping import find_groups
from hexopt.passes.fusion.strictness import nodes_that_decide_sizes
from hexopt.rewrite.context import Context


def fuse(context: Context) -> int:
    """Nodes that can share a kernel become one fused node."""
    model, analysis = context.model, context.analysis
    groups = find_groups(model, analysis)
    if not groups:
        return 0
    strict = nodes_that_decide_sizes(model.graph, analysis)
    extractor = Extractor(model, context.editor, analysis)
    for group in groups:
        may_round = group.kind == Kind.CONTRACTION and group.root not in strict
        extractor.extract(group, context.options.precision if may_round else "fp32")
    extractor.connect()
    model.opset_imports[fused.DOMAIN] = fused.VERSION
    model.ir_version = max(model.ir_version, fused.IR_VERSION)
    return len(groups)
