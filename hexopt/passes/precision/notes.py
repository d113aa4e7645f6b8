"""What the user is told of a narrowed model."""

from collections import Counter
from collections.abc import Iterator, Mapping

import onnx
import onnx_ir as ir

from hexopt.graph.edit import Editor, label
from hexopt.passes.opset.convert import NEWEST_OPSET
from hexopt.passes.precision.dataflow import Dataflow
from hexopt.passes.precision.operators import MOVES, is_product
from hexopt.passes.precision.policy import Policy

_MOST_NAMED = 8


def kept_wide(policy: Policy, editor: Editor) -> dict[str, float]:
    """The peak of each tensor that is out of range, by its name in the user's model. Scalars go without saying."""
    weights = {v: peak for v, peak in policy.extreme_constants.items() if v.const_value and v.const_value.size > 1}
    peaks: dict[str, float] = {}
    for value, peak in (weights | policy.extreme_tensors).items():
        peaks.setdefault(_describe(value, editor), peak)
    return peaks


def about_policy(policy: Policy, peaks: Mapping[str, float], precision: str) -> Iterator[str]:
    if peaks:
        named = [f"{name} (up to {peak:.2g})" for name, peak in peaks.items()]
        rest = f", and {len(named) - _MOST_NAMED} more that --json lists" if len(named) > _MOST_NAMED else ""
        yield f"out of range for {precision}, so kept in float32: {', '.join(named[:_MOST_NAMED])}{rest}"
    if count := sum(map(is_product, policy.deciding_sizes)):
        yield f"{count} products and convolutions stay in strict float32, because a size depends on their results"


def about_samples(flow: Dataflow, peaks: Mapping[ir.Value, float], editor: Editor) -> Iterator[str]:
    """For fp16. `peaks` has what the samples computed."""
    results = [value for step in flow.steps if step.node is not None for value in step.outputs]
    if not peaks:
        yield "a tensor over 65504 overflows in fp16; give typical inputs with --inputs to keep any such in float32"
    elif missed := [value for value in results if value not in peaks and value.graph is not flow.graph]:
        first = _describe(missed[0], editor)
        yield f"no sample runs the subgraph that computes {first}, so it may overflow in fp16; add one to --inputs"


def about_lacking(lacking: Counter[str], half: ir.DataType, opset: int) -> Iterator[str]:
    def takes_half(op_type: str, version: int) -> bool:
        return f"tensor({half.name.lower()})" in onnx.defs.get_schema(op_type, version).inputs[0].types

    for op_type, count in lacking.items():
        later = (version for version in range(opset + 1, NEWEST_OPSET + 1) if takes_half(op_type, version))
        cure = f"; --opset {version} would narrow them" if (version := next(later, None)) else ""
        yield f"{count} {op_type} stay in float32, because opset {opset} has none for {half.name.lower()}{cure}"


def about_the_cpu_provider(flow: Dataflow) -> Iterator[str]:
    computing = (step.node for step in flow.steps if step.node and step.op not in {*MOVES, "Cast", ""} - {"Where"})
    missing = {node.op_type for node in computing if ir.DataType.BFLOAT16 in map(flow.dtype, node.inputs)}
    if missing:
        yield (
            f"warning: the result needs {', '.join(sorted(missing))} in bf16, and ONNX Runtime's CPU provider lacks "
            "most bf16 operators; run it on a GPU provider, or use --target cuda, whose result runs on both"
        )


def _describe(value: ir.Value, editor: Editor) -> str:
    """A tensor that a rewrite made is known by the first of the user's that it leads to."""
    if name := editor.original_name(value):
        return name
    following = [value]
    for each in following:
        if name := editor.original_name(each):
            return f"a tensor that leads to {name}"
        following += [result for reader in each.consumers() for result in reader.outputs if result not in following]
    return label(producer) if (producer := value.producer()) else value.name or ""
