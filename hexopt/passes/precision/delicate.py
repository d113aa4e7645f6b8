"""The values that need float32 for what they mean: statistics, masks, positions and angles."""

from collections.abc import Iterator

import onnx_ir as ir

from hexopt.graph.constants import constant_of
from hexopt.passes.families import PRODUCTS
from hexopt.passes.precision.dataflow import Dataflow, Step
from hexopt.passes.precision.operators import AMPLIFYING, BOUNDED, MOVES, NORMS, is_product, op_of

# The inputs in which an error counts by its absolute size, however large the value is.
_POSITIONS = {
    **dict.fromkeys(["ArgMax", "ArgMin", "Ceil", "Cos", "Floor", "Round", "Sin", "Tan", "TopK"], slice(1)),
    **dict.fromkeys(["Equal", "Mod", "OneHot"], slice(2)),
    **dict.fromkeys(["GridSample", "MaxRoiPool", "RoiAlign"], slice(1, 2)),
    "DeformConv": slice(2, 3),
    # And those that must not be rounded to 0.
    "BatchNormalization": slice(4, 5),
    "Log": slice(1),
}
_LINEAR = MOVES | {"Add", "Div", "Max", "Min", "Mul", "Neg", "Sub", "Sum"}  # what masks are made and applied with
_DEEPEST_OUTER_PRODUCT = 4  # such as of positions and frequencies, or of points and a transform
_WIDEST_EXACT_BITS = 8


def statistics(flow: Dataflow, epsilons: set[ir.Value]) -> set[ir.Value]:
    """Sums, powers, exponentials and what has an epsilon added, and all that is computed from those.

    One is ordinary again once it has scaled or divided other data, or has gone through a product or a squashing.
    """
    found: set[ir.Value] = set()
    for step in flow.steps:
        data = [value in found for value in step.inputs if constant_of(value) is None]
        if step.op in BOUNDED or step.op in PRODUCTS:
            continue
        is_square = step.op == "Mul" and len(set(step.inputs)) == 1
        is_inverse = step.op == "Div" and bool(step.inputs) and constant_of(step.inputs[0]) is not None
        is_ratio = step.op == "Div" and len(data) == 2
        follows = any(data) and not is_ratio and (step.op != "Mul" or all(data))
        if step.op in AMPLIFYING or is_square or is_inverse or follows or not epsilons.isdisjoint(step.inputs):
            found.update(step.outputs)
    return found


def masked(flow: Dataflow, large: set[ir.Value]) -> set[ir.Value]:
    """What a softmax is given, from where a mask may have joined it: an input of the model, or a `large` constant.

    In a row that is masked throughout, the scores survive only in the last bits of their sum with the mask.
    """
    logits: set[ir.Value] = set()
    for step in reversed(flow.steps):
        if step.op in ("LogSoftmax", "Softmax") or (step.op in _LINEAR and logits.intersection(step.outputs)):
            logits.update(step.inputs)
        logits.update(attention_mask(step, flow))
    found = logits.intersection([*flow.graph.inputs, *large])
    for step in flow.steps:
        if step.op in _LINEAR and found.intersection(step.inputs):
            found.update(logits.intersection(step.outputs))
    return found


def attention_mask(step: Step, flow: Dataflow) -> list[ir.Value]:
    return flow.floats(step.node.inputs[3:4]) if step.node is not None and step.op == "Attention" else []


def counts(flow: Dataflow) -> set[ir.Value]:
    """Integers that are cast to float32, and what is computed from those and constants alone."""
    found: set[ir.Value] = set()
    for step in flow.steps:
        data = [value in found for value in step.inputs if constant_of(value) is None]
        follows = data and all(data) and step.op not in BOUNDED and step.op not in PRODUCTS
        if follows or step.op == "Range" or _casts_a_wide_integer(step, flow):
            found.update(step.outputs)
    return found


def positions(flow: Dataflow) -> tuple[set[ir.Value], set[ir.Node]]:
    """Angles, coordinates and what is rounded or ranked, back to the last norm or product; and the outer products."""
    found: set[ir.Value] = set()
    products: set[ir.Node] = set()
    pending = [value for step in flow.steps for value in _position_inputs(step, flow)]
    while pending:
        if (value := pending.pop()) in found:
            continue
        found.add(value)
        if (step := flow.sources.get(value)) is None or step.op in NORMS:
            continue
        if step.node is not None and is_product(step.node):
            if not _is_outer_product(step, flow):
                continue
            products.add(step.node)
        pending += step.inputs
    return found, products


def _casts_a_wide_integer(step: Step, flow: Dataflow) -> bool:
    dtype = flow.dtype(step.node.inputs[0]) if step.node is not None and step.op == "Cast" else None
    return dtype is not None and dtype.is_integer() and dtype.bitwidth > _WIDEST_EXACT_BITS


def _position_inputs(step: Step, flow: Dataflow) -> Iterator[ir.Value]:
    if (node := step.node) is None:
        return
    if op_of(node) == "Cast" and (dtype := flow.dtype(node.outputs[0])) is not None and dtype.is_integer():
        yield from step.inputs
    yield from flow.floats(node.inputs[_POSITIONS.get(step.op, slice(0))])


def _is_outer_product(step: Step, flow: Dataflow) -> bool:
    shapes = [info.shape for value in step.inputs[:2] if (info := flow.analysis.get(value))]
    if len(shapes) < 2 or not all(shapes) or step.node is None:
        return False
    if step.op == "Einsum":
        given, _, result = step.node.attributes["equation"].as_string().partition("->")
        return set(given).difference(", ") <= set(result) or min(map(len, shapes)) == 1
    depth = shapes[0][0 if step.node.attributes.get_int("transA", 0) else -1]
    return step.op in ("Gemm", "MatMul") and isinstance(depth, int) and depth <= _DEEPEST_OUTER_PRODUCT
