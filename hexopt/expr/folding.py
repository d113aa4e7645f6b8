"""Scalar expressions that are really arithmetic on sizes, turned back into sizes. A bool is 0 or 1."""

from collections.abc import Callable, Mapping

from onnx_ir import DataType

from hexopt.expr.anchors import Reduce
from hexopt.expr.facts import Facts, at_least, equal
from hexopt.expr.scalar import Apply, Checked, Constant, Scalar, SizeValue
from hexopt.expr.size import Size, maximum, minimum, terms, variables

# Symbolic arithmetic does not wrap around as int64 does, so it stays far from that limit.
_LARGEST_FACTOR = 2**31
_LARGEST_ADDEND = 2**62
_LONGEST_REDUCTION = 64


def _divide(facts: Facts, a: Size, b: Size) -> Size | None:
    if isinstance(b, int) and b < 0:
        return _divide(facts, -a, -b)
    if b == 0 or not (isinstance(b, int) or facts.decide(at_least(b, 0))):
        return None
    facts.require(at_least(b, 1), "integer division by zero")
    return facts.choose(at_least(a, 0), a // b, -(-a // b))


def _remainder(facts: Facts, a: Size, b: Size) -> Size | None:
    return None if (quotient := _divide(facts, a, b)) is None else a - quotient * b


_PRIMITIVES: Mapping[str, Callable[..., Size | None]] = {
    "add": lambda facts, a, b: a + b,
    "subtract": lambda facts, a, b: a - b,
    "multiply": lambda facts, a, b: a * b,
    "divide": _divide,
    "remainder": _remainder,
    "negate": lambda facts, a: -a,
    "absolute": lambda facts, a: maximum(a, -a),
    "minimum": lambda facts, a, b: minimum(a, b),
    "maximum": lambda facts, a, b: maximum(a, b),
    "equal": lambda facts, a, b: facts.choose(equal(a, b), 1, 0),
    "less": lambda facts, a, b: facts.choose(at_least(a, b), 0, 1),
    "less_equal": lambda facts, a, b: facts.choose(at_least(b, a), 1, 0),
    "and": lambda facts, a, b: minimum(a, b),
    "or": lambda facts, a, b: maximum(a, b),
    "not": lambda facts, a: 1 - a,
    "select": lambda facts, test, a, b: facts.choose(equal(test, 0), b, a),
}


def as_size(value: Scalar, facts: Facts) -> Size | None:
    """The size that an integer or bool always equals; None if it depends on data or on a loop."""
    done: dict[Scalar, Size | None] = {}

    def visit(part: Scalar) -> Size | None:
        if part not in done:
            done[part] = fold(part)
        return done[part]

    def primitive(name: str, *operands: Size | None) -> Size | None:
        if name not in _PRIMITIVES or None in operands or (result := _PRIMITIVES[name](facts, *operands)) is None:
            return None
        if isinstance(result, int):
            return result if -(2**63) <= result < 2**63 else None
        small = (abs(f) <= (_LARGEST_FACTOR if monomial else _LARGEST_ADDEND) for monomial, f in terms(result).items())
        return result if all(small) else None

    def fold(part: Scalar) -> Size | None:
        if isinstance(part, Constant):
            return None if part.dtype.is_floating_point() else int(part.value)
        if part.dtype not in (DataType.INT64, DataType.BOOL):
            return None
        match part:
            case SizeValue():
                return None if variables(part.size) else part.size
            case Checked():
                valid = visit(part.valid)
                if valid is not None:
                    facts.require(equal(valid, 1), part.complaint)
                return None if valid is None else visit(part.value)
            case Apply(name="cast", operands=(source,)):
                size = visit(source)
                return size if size is None or part.dtype != DataType.BOOL else facts.choose(equal(size, 0), 0, 1)
            case Apply():
                return primitive(part.name, *map(visit, part.operands))
            case Reduce() if isinstance(extent := part.family.extent, int) and 0 < extent <= _LONGEST_REDUCTION:
                total = visit(part.element(0))
                for k in range(1, extent):
                    total = primitive(part.family.combine, total, visit(part.element(k)))
                return total
        return None

    return visit(value)
