"""Half precision: decides what may be rounded, and rewrites the model for either target. See docs/precision.md."""

from dataclasses import replace

import onnx_ir as ir

from hexopt.base.errors import UsageError
from hexopt.base.options import Options
from hexopt.expr.scalar import HALVES
from hexopt.graph import fused
from hexopt.graph.edit import count_nodes, nodes_in
from hexopt.graph.pins import pin
from hexopt.passes.precision import notes as wording
from hexopt.passes.precision.dataflow import Dataflow
from hexopt.passes.precision.operators import factors, is_product, op_of
from hexopt.passes.precision.pinning import pin_nodes, unpin_nodes
from hexopt.passes.precision.policy import Policy, decide
from hexopt.passes.precision.retyping import Retyping
from hexopt.passes.precision.sampling import peaks_on
from hexopt.passes.precision.storage import Storage
from hexopt.rewrite.context import Context

__all__ = ["is_better_left", "pin_nodes", "plan_storage", "retype_nodes", "unpin_nodes", "warn_of_bfloat16"]

_TYPES = {"fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16, "bf16-matmul": ir.DataType.BFLOAT16}
_FIRST_OPSETS = {ir.DataType.FLOAT16: 7, ir.DataType.BFLOAT16: 13}


def plan_storage(context: Context, notes: list[str]) -> Storage:
    """For the target `cuda`. The plan is made before fusion, and applied after it."""
    flow = Dataflow(context.model.graph, context.analysis)
    if policy := _policy(flow, context, notes):
        for node in policy.outer_products:
            pin(node)  # TF32 would round a position as a half does
    return Storage(flow, policy)


def retype_nodes(context: Context, notes: list[str]) -> int:
    """For the target `onnx`. Returns the number of nodes that have become narrow."""
    if context.options.precision not in _TYPES:
        return 0
    if (policy := _policy(Dataflow(context.model.graph, context.analysis), context, notes)) is None:
        return 0
    changed = (retyping := Retyping(policy, context.editor)).apply()
    notes += wording.about_lacking(retyping.lacking, policy.half, context.analysis.opset)
    context.analysis.refresh()
    return changed


def warn_of_bfloat16(context: Context, notes: list[str]) -> None:
    notes += wording.about_the_cpu_provider(Dataflow(context.model.graph, context.analysis))


def is_better_left(narrowed: ir.Model, again: ir.Model, options: Options) -> bool:
    """Whether a fused model that has been narrowed should stand, in place of the result of optimizing it `again`.

    Its casts were placed after fusion. A second fusion takes them for the model's own, and stores wider tensors.
    """
    nodes = (node for function in narrowed.functions.values() if function.domain == fused.DOMAIN for node in function)
    has_casts = any(node.op_type == "Cast" and fused.is_for_storage(node) for node in nodes)
    asks_no_more = replace(options, precision=Options.precision, keep_fp32=(), samples=()) == Options()
    return has_casts and asks_no_more and options.precision != "fp32" and count_nodes(again) >= count_nodes(narrowed)


def _policy(flow: Dataflow, context: Context, notes: list[str]) -> Policy | None:
    precision, opset = context.options.precision, context.analysis.opset
    if (half := _TYPES.get(precision)) is None:
        return None
    if opset < _FIRST_OPSETS[half]:
        raise UsageError(f"opset {opset} is too old for --precision {precision}; add --opset {_FIRST_OPSETS[half]}")
    if own := _own_half(flow):
        notes.append(f"the model computes in {own.name.lower()} already, so --precision {precision} changes no type")
        return None
    peaks = peaks_on(context.model, context.options.samples)
    policy = decide(flow, half, precision == "bf16-matmul", peaks)
    context.kept_wide = wording.kept_wide(policy, context.editor)
    notes += wording.about_policy(policy, context.kept_wide, precision)
    if half == ir.DataType.FLOAT16:
        notes += wording.about_samples(flow, peaks, context.editor)
    return policy


def _own_half(flow: Dataflow) -> ir.DataType | None:
    """The type of a model that has been narrowed before. What was then left in float32 was left for a reason."""

    def half_of(value: ir.Value) -> ir.DataType | None:
        source = value.producer()
        dtypes = flow.dtype(value), flow.dtype(source.inputs[0]) if source and op_of(source) == "Cast" else None
        return next((dtype for dtype in dtypes if dtype in HALVES), None)

    for node in filter(is_product, nodes_in(flow.graph)):
        if len(halves := set(map(half_of, factors(node)))) == 1 and (half := halves.pop()):
            return half
    return None
