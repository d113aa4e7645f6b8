"""Groups the nodes that hexopt can run into fused nodes, each of which becomes one kernel."""

import onnx_ir as ir

from hexopt.graph import fused
from hexopt.graph.edit import Editor
from hexopt.graph.shapes import Analysis
from hexopt.ops.kind import Kind
from hexopt.passes.fusion.extraction import Extractor
from hexopt.passes.fusion.grouping import find_groups
from hexopt.passes.fusion.strictness import nodes_that_decide_sizes


def fuse(model: ir.Model, analysis: Analysis, precision: str) -> None:
    """The nodes that were fused stay behind, dead."""
    groups = find_groups(model, analysis)
    if not groups:
        return
    strict = nodes_that_decide_sizes(model.graph, analysis)
    extractor = Extractor(model, Editor(model.graph), analysis)
    for group in groups:
        may_round = group.kind == Kind.CONTRACTION and group.root not in strict
        extractor.extract(group, precision if may_round else "fp32")
    extractor.connect()
    model.opset_imports[fused.DOMAIN] = fused.VERSION
    model.ir_version = max(model.ir_version, fused.IR_VERSION)
