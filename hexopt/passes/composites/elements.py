"""A tensor's elements as expressions in what it is computed from, for proofs about masks and tables."""

import contextlib
import functools
import operator
from collections.abc import Callable, Mapping

from onnx_ir import Value

from hexopt.expr.facts import Facts, ShapeError
from hexopt.expr.folding import as_size
from hexopt.expr.scalar import Apply, Constant, Scalar
from hexopt.ops import Tensor, Unsupported, lower
from hexopt.passes.composites.formulas import number, source
from hexopt.passes.families import RESHAPES
from hexopt.rewrite import Builder

_STEPS = (
    *RESHAPES,
    *("Concat", "ConstantOfShape", "Expand", "Gather", "Range", "Slice", "Tile", "Transpose", "Trilu"),
    *("Add", "Cast", "Cos", "Mul", "Sin", "Sub", "Where"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not"),
)
_MOST_STEPS = 10

_ON_NUMBERS: Mapping[str, Callable[..., float]] = {
    "equal": operator.eq,
    "not": operator.not_,
    "subtract": operator.sub,
    "multiply": operator.mul,
}


def written_out(build: Builder, value: Value, leaf: Callable[[Value, Tensor], Tensor] = lambda _, x: x) -> Tensor:
    """Equal elements are the same expression. `leaf` may add what it knows of a tensor that is not looked into."""
    facts = Facts()

    @functools.cache
    def visit(steps: int, value: Value) -> Tensor:
        info, node = build.info(value), value.producer()
        if node is not None and steps and info.values is None and source(value, *_STEPS):
            # What matters of a Concat is whether its parts are the same, not what they are.
            below = functools.partial(visit, 0 if node.op_type == "Concat" else steps - 1)
            with contextlib.suppress(Unsupported, ShapeError):
                return lower(node, below, build.opset, facts)[0]
        if info.dtype.is_floating_point() and (constant := number(value)) is not None:
            return Tensor.literal(facts, info.dtype, info.shape, [constant])
        return leaf(value, Tensor.described(facts, info))

    return visit(_MOST_STEPS, value)


def as_number(element: Scalar) -> float | None:
    """The number that an element always is, if that follows from comparing indices."""
    if isinstance(element, Constant):
        return element.value
    if isinstance(size := as_size(element, Facts()), int):
        return size
    match element:
        case Apply(name="select", operands=(test, then, otherwise)):
            return None if (truth := as_number(test)) is None else as_number(then if truth else otherwise)
        case Apply(name="cast", operands=(operand,)) if (found := as_number(operand)) in (0, 1):
            return found
        case Apply(name=name) if name in _ON_NUMBERS:
            numbers = list(map(as_number, element.operands))
            return None if None in numbers else _ON_NUMBERS[name](*numbers)
    return None
