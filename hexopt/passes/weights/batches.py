"""Products of equal shapes whose results are stacked, as one batched product."""

from collections.abc import Sequence

from onnx_ir import Value

from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_standard, is_used_once
from hexopt.passes.weights.layers import require_unquantized
from hexopt.passes.weights.storage import require_room
from hexopt.rewrite import Builder, Rest, op, rule

_MATRIX_AXES = 2


@rule(op.Concat(op.MatMul("a", "b").named("first"), Rest("others"), axis="axis"))
def batch_products(build: Builder, first: Value, others: tuple[Value, ...], axis: int) -> Value:
    """Products of equal shapes that are concatenated along a batch axis are one, if no operand must be copied."""
    products, rank = [first, *others], len(build.shape(build.result))
    from_end = axis % rank - rank
    build.require(from_end < -_MATRIX_AXES, "they are not concatenated along a batch axis")
    nodes = [node for each in products if (node := each.producer()) and is_standard(node, "MatMul")]
    build.require(others and len(nodes) == len(products), "not all of the parts are products")
    build.require(all(map(is_used_once, products)), "a product is also read elsewhere")
    left, right = ([value for node in nodes if (value := node.inputs[side])] for side in (0, 1))
    build.require(len(set(left)) > 1 or len(set(right)) > 1, "the products are all the same")
    return build.MatMul(_stacked(build, left, from_end), _stacked(build, right, from_end))


def _stacked(build: Builder, operands: Sequence[Value], axis: int) -> Value:
    """One operand for the whole batch. `axis` counts from the end."""
    shape = build.shape(operands[0])
    build.require(len(shape) >= _MATRIX_AXES, "an operand is a vector")
    build.require(all(build.shape(operand) == shape for operand in operands), "the shapes may differ")
    require_unquantized(build, *operands)
    extent = shape[axis] if len(shape) >= -axis else None
    if len(set(operands)) == 1 and extent in (None, 1):
        return operands[0]
    total = build.shape(build.result)[axis]
    build.require(extent is not None and extent * len(operands) == total, "an operand is broadcast along the batch")
    source = operands[0].producer()
    if source and is_standard(source, "Split") and list(source.outputs) == operands and source.inputs[0]:
        build.require(build.parameter(operands[0], "axis") in (axis, axis + len(shape)), "another axis is split")
        return source.inputs[0]
    weights = [tensor for operand in operands if (tensor := constant_of(operand)) and is_used_once(operand)]
    build.require(len(weights) == len(operands), "the operands would have to be copied")
    require_room(build, sum(tensor.nbytes for tensor in weights))
    return build.Concat(*operands, axis=axis + len(shape))
