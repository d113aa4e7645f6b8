"""What a model would gain at a higher opset, found by raising the composites of a converted copy."""

import dataclasses
from collections import Counter

import onnx
import onnx_ir as ir

from hexopt.base.options import Options
from hexopt.graph.edit import nodes_in
from hexopt.graph.shapes import opset_of
from hexopt.passes import composites
from hexopt.passes.opset import ConversionError, convert_opset
from hexopt.passes.pipelines import FUSION_OPSET, prepare
from hexopt.rewrite.driver import RuleSet


def gain_from_a_higher_opset(model: ir.Model, options: Options) -> list[str]:
    """A note, if there is any gain. One sweep shows what would be raised; the whole pipeline would double the time."""
    own = opset_of(model)
    for version in sorted({rule.opset for rule in composites.RULES if own < rule.opset <= FUSION_OPSET}, reverse=True):
        try:
            higher = convert_opset(model, version)
        except ConversionError:
            continue
        RuleSet(composites.RULES, prepare(higher, dataclasses.replace(options, explain=None))).apply()
        operators = Counter(node.op_type for node in nodes_in(higher.graph) if node.domain == "")
        raised = [f"{count} {name}" for name, count in operators.most_common() if not onnx.defs.has(name, own)]
        return [f"--opset {version} would turn longhand into {', '.join(raised)}"] if raised else []
    return []
