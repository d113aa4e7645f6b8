"""Arithmetic read as a sum of products, so that a rule need not know in which order an exporter wrote it.

Only nodes that nothing else reads are expanded. A value that a composite uses twice, as all of them do their input,
so stays one factor; and what has been expanded is dead once the rule has fired.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from onnx_ir import DataType, Value

from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_standard, is_unshared
from hexopt.rewrite import Builder

# The types in which ONNX Runtime's CPU provider runs every operator that is raised, at no less than their precision.
FLOATS = (DataType.FLOAT, DataType.FLOAT16)

_DEEPEST = 6  # nodes below the root
_MOST_TERMS = 4
_ROUNDINGS = 2  # units in the last place: a coefficient may be the product of several rounded constants


class Factor(NamedTuple):
    value: Value
    exponent: float = 1


@dataclass(frozen=True)
class Term:
    """Factors are never merged or cancelled, since `x / x` is not 1."""

    coefficient: float
    factors: tuple[Factor, ...] = ()

    def __mul__(self, other: "Term") -> "Term":
        return Term(self.coefficient * other.coefficient, self.factors + other.factors)


def source(value: Value, *op_types: str) -> Value | None:
    """The first operand of the node that computes `value`, if that is one of these operators."""
    node = value.producer()
    return node.inputs[0] if node is not None and is_standard(node, *op_types) else None


def operands(value: Value) -> list[Value]:
    node = value.producer()
    return [] if node is None else [each for each in node.inputs if each is not None]


def number(value: Value) -> float | None:
    """The value of a constant with one element."""
    tensor = constant_of(value)
    is_number = tensor is not None and tensor.size == 1 and tensor.dtype != DataType.STRING
    return float(tensor.numpy().flat[0]) if tensor is not None and is_number else None


def is_filled_with(build: Builder, value: Value, wanted: float) -> bool:
    """Whether every element is proved to be this number, whatever the shape."""
    if (tensor := constant_of(value)) is not None:
        return bool((tensor.numpy() == wanted).all())
    if (inner := source(value, "Expand", "Reshape", "Slice", "Unsqueeze")) is not None:
        return is_filled_with(build, inner, wanted)
    if source(value, "ConstantOfShape") is not None:
        fill = build.parameter(value, "value")
        return bool(wanted == (0 if fill is None else fill.numpy().flat[0]))
    if source(value, "Where") is not None:
        condition, *sides = operands(value)
        never = [is_filled_with(build, condition, truth) for truth in (False, True)]
        return all(is_filled_with(build, side, wanted) for side, unused in zip(sides, never, strict=True) if not unused)
    return False


def is_close(found: float, wanted: float, dtype: DataType) -> bool:
    """Whether a coefficient is the right one, to the precision of its type."""
    return math.isclose(found, wanted, rel_tol=_ROUNDINGS * float(dtype.eps))


def terms_of(value: Value) -> list[Term]:
    """`value` as a sum of products. Broadcasting is ignored, so a rule must check the shape of its result."""
    return _expand(value, _DEEPEST, sums=True)


def product_of(value: Value) -> Term:
    """Like `terms_of`, but a sum is one factor."""
    return _expand(value, _DEEPEST, sums=False)[0]


def is_polynomial(terms: Iterable[Term], wanted: Mapping[tuple[Value, ...], float], dtype: DataType) -> bool:
    """`wanted` gives the coefficient of each product: `{(x,): 1, (x, x): 2}` is x + 2 x²."""

    def key(factors: Iterable[Factor]) -> frozenset[tuple[Factor, int]]:
        return frozenset(Counter(factors).items())

    missing = {key(map(Factor, values)): coefficient for values, coefficient in wanted.items()}
    return all(is_close(t.coefficient, missing.pop(key(t.factors), math.nan), dtype) for t in terms) and not missing


def _expand(value: Value, depth: int, sums: bool) -> list[Term]:
    def below(operand: Value) -> list[Term]:
        if (constant := number(operand)) is not None:
            return [Term(constant)]
        return _expand(operand, depth - 1, sums) if depth and is_unshared(operand) else [_power(operand, 1)]

    node = value.producer()
    match node.op_type if node is not None and node.domain == "" else None, operands(value):
        case "Add", [a, b] if sums:
            found = below(a) + below(b)
        case "Sub", [a, b] if sums:
            found = below(a) + _times([Term(-1)], below(b))
        case "Mul", [a, b]:
            found = _times(below(a), below(b))
        case "Div", [a, b]:
            found = _times(below(a), [_inverse(b, below)])
        case "Reciprocal", [a]:
            found = [_inverse(a, below)]
        case "Sqrt", [a]:
            found = [_power(a, 0.5)]
        case "Pow", [a, b] if (exponent := number(b)) is not None:
            found = [Term(1, (Factor(a),) * int(exponent)) if exponent in (2, 3) else _power(a, exponent)]
        case _:
            found = []
    return found if 0 < len(found) <= _MOST_TERMS else [_power(value, 1)]


def _power(value: Value, exponent: float) -> Term:
    return Term(1, (Factor(value, exponent),))


def _times(left: list[Term], right: list[Term]) -> list[Term]:
    return [a * b for a, b in itertools.product(left, right)]


def _inverse(value: Value, expand: Callable[[Value], list[Term]]) -> Term:
    term, *others = expand(value)
    if others or not term.coefficient:
        return _power(value, -1)
    return Term(1 / term.coefficient, tuple(Factor(each, -exponent) for each, exponent in term.factors))
