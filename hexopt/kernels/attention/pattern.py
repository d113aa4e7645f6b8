"""Recognizes `softmax(f(Q K)) V` in a product's left operand, and finds the queries that share keys and values."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from onnx_ir import DataType

from hexopt.expr.anchors import Contraction, Dot, Family, Reduce, anchors
from hexopt.expr.facts import Facts, divisible, equal
from hexopt.expr.index import Index, loop_index
from hexopt.expr.scalar import DATA, Apply, Constant, Load, Scalar, select, test, walk
from hexopt.expr.size import Call, Size, Symbol, bounds, substitute, terms
from hexopt.kernels.attention.prologue import fetched
from hexopt.kernels.products.operands import Operand
from hexopt.kernels.schedule import Target
from hexopt.ops import Tensor

# From a group of queries and a row in it to the matrix and the row of the second product.
Locate: TypeAlias = Callable[[Size, Size], tuple[Size, Size]]


class Guard(enum.Enum):
    """Which rows get weights of 0 where a softmax gives NaN."""

    NONE = enum.auto()
    VOID = enum.auto()  # those whose scores are all -inf
    ANY = enum.auto()

    def normalizer(self, total: Scalar) -> Scalar:
        """What a row's exponentials are multiplied by. Their total is 0 in a void row, or NaN, or at least 1."""
        if self is Guard.NONE:
            return 1 / total
        return select(test("equal", total, 0), 0, 1 / total) if self is Guard.VOID else select(total > 0, 1 / total, 0)


@dataclass(frozen=True)
class Weight:
    """The softmax of `score` over the keys, guarded, and then multiplied by `factor`."""

    score: Scalar
    peak: Scalar
    guard: Guard = Guard.NONE
    factor: Scalar | None = None


@dataclass(frozen=True)
class Attention:
    """Each of `groups` sets of keys and values serves `rows` queries. Scalars are over `group`, `row` and `key`."""

    mix: Contraction  # of the weights and the values
    groups: Size
    rows: Size
    locate: Locate
    group: Size
    row: Size
    key: Size
    weight: Weight
    dot: Dot  # in the score; it is the product of `queries` and `keys`, times `scale`
    scale: float
    queries: Operand
    keys: Operand
    values: Operand
    is_strict: bool  # float32 that has to stay off the tensor cores


def recognize(mix: Contraction, target: Target) -> Attention | Family | None:
    """The attention that a product is. A family is one inside it that has to be kept in memory before it is one."""
    facts = target.facts
    matrix, row, key = (loop_index("i", extent) for extent in (mix.batch, mix.rows, mix.depth))
    if not (weight := _weight(mix.left(matrix, row, key), key, mix, facts)):
        return None
    products = dict.fromkeys(dot.family for dot in anchors(weight.score) if isinstance(dot, Dot))
    for product in (product for product in products if product.dtype == mix.dtype):
        for groups, rows, locate in _groupings(mix, product, facts):
            if found := _grouped(mix, product, groups, rows, locate, target):
                parts = (found.weight.score, found.queries.sample, found.keys.sample, found.values.sample)
                return next((anchor.family for anchor in anchors(*parts) if anchor is not found.dot), found)
    return None


def _weight(value: Scalar, key: Size, mix: Contraction, facts: Facts) -> Weight | None:
    def folds(whole: Scalar, combine: str, term: Scalar) -> bool:
        if mix.depth == 1:
            return whole is term
        if not isinstance(whole, Reduce) or whole.family.combine != combine or key in whole.variables:
            return False
        return whole.element(key) is term and bool(facts.decide(equal(whole.family.extent, mix.depth)))

    def softmax(power: Scalar, total: Scalar) -> Weight | None:
        match power:
            case Apply(name="exp", operands=(Apply(name="subtract", operands=(score, peak)),)):
                return Weight(score, peak) if folds(peak, "maximum", score) and folds(total, "add", power) else None
        return None

    def visit(part: Scalar) -> Weight | None:
        match part:
            case Apply(name="divide", operands=(power, total)):
                return softmax(power, total)
            case Apply(
                name="multiply", operands=(power, Apply(name="divide", operands=(Constant(value=1), total)))
            ) if found := softmax(power, total):
                return found
            case Apply(name="multiply", operands=(a, b)):
                inner, factor = (a, b) if anchors(a) else (b, a)
                if not anchors(factor) and (found := visit(inner)):
                    return replace(found, factor=factor if found.factor is None else found.factor * factor)
            case Apply(name=name, operands=(inner,)) if name == f"round_to_{mix.dtype.name.lower()}":
                return visit(inner)  # the tensor cores round the weights anyway
            case Apply(name="select", operands=(hidden, Constant(value=0), inner)):
                if (found := visit(inner)) and found.factor is None:
                    if hidden is ~test("equal", inner, inner):
                        return replace(found, guard=Guard.ANY)
                    if hidden is test("equal", found.peak, -math.inf) and found.guard is Guard.NONE:
                        return replace(found, guard=Guard.VOID)
        return None

    return visit(value) if value.dtype == DataType.FLOAT else None


def _groupings(mix: Contraction, product: Contraction, facts: Facts) -> Iterator[tuple[Size, Size, Locate]]:
    """Ways to group the queries that may turn out to share keys and values, with the largest groups first."""

    def packed(heads: Size, group: Size, row: Size) -> tuple[Size, Size]:
        return group * heads + row % heads, row // heads

    def cut(pieces: Size, group: Size, row: Size) -> tuple[Size, Size]:
        return group // pieces, group % pieces * product.rows + row

    matrix = loop_index("matrix", mix.batch)
    value = mix.right(matrix, loop_index("key", mix.depth), loop_index("column", mix.columns))
    offsets = [part.offset for part in walk(value, loops=False) if isinstance(part, Load)]
    repeats = dict.fromkeys(divisor for offset in offsets for divisor in _divisors(offset, matrix))
    for heads in sorted(repeats, key=lambda divisor: bounds(divisor)[1], reverse=True):
        if facts.decide(divisible(mix.batch, heads)):
            yield mix.batch // heads, mix.rows * heads, functools.partial(packed, heads)
    yield mix.batch, mix.rows, functools.partial(packed, 1)
    if (pieces := mix.rows // product.rows) * product.rows == mix.rows:
        yield mix.batch * pieces, product.rows, functools.partial(cut, pieces)


def _divisors(size: Size, dividend: Size) -> Iterator[Size]:
    for atom in (atom for monomial in terms(size) for atom in monomial if isinstance(atom, Call)):
        if atom.name == "div" and atom.operands[0] == dividend:
            yield atom.operands[1]
        else:
            yield from _divisors(atom.operands[0], dividend)


def _grouped(
    mix: Contraction, product: Contraction, groups: Size, rows: Size, locate: Locate, target: Target
) -> Attention | None:
    """None unless it is proved that keys and values do not depend on the row, nor queries on the key."""
    facts = target.facts
    # The two lengths may be different symbols. Only with the product's own does its index simplify.
    length = product.columns if facts.decide(equal(product.columns, mix.depth)) else mix.depth
    group, row, key = loop_index("group", groups), loop_index("row", rows), loop_index("key", length)
    if not (weight := _weight(mix.left(*locate(group, row), key), key, mix, facts)):
        return None
    dot = next((dot for dot in anchors(weight.score) if isinstance(dot, Dot) and dot.family is product), None)
    if dot is None or DATA in dot.variables:
        return None

    def member(at_group: Size, at_row: Size, at_key: Size) -> list[Size]:
        pairs = zip((group, row, key), (at_group, at_row, at_key), strict=True)
        values = {symbol: position for symbol, position in pairs if isinstance(symbol, Symbol)}
        return [substitute(position, values) for position in dot.index]

    def left(at: Index, k: Size) -> Scalar:
        matrix, outer, _ = member(*at)
        return product.left(matrix, outer, k)

    def right(at: Index, k: Size) -> Scalar:
        matrix, _, outer = member(*at)
        return product.right(matrix, k, outer)

    place, k = (group, row, key), loop_index("k", product.depth)
    query, keyed = (right, left) if key in left(place, k).variables else (left, right)
    value = mix.right(locate(group, row)[0], loop_index("key", mix.depth), loop_index("column", mix.columns))
    if key in query(place, k).variables or row in keyed(place, k).variables | value.variables:
        return None

    def heads(outers: Size, size: Size, at: Callable[[Size, Size, Size], Scalar]) -> Tensor:
        return Tensor(facts, mix.dtype, (groups, outers, size), lambda index: at(*index))

    queries = heads(rows, product.depth, lambda group, row, k: query((group, row, 0), k))
    keys = heads(length, product.depth, lambda group, key, k: keyed((group, 0, key), k))
    values = heads(mix.depth, mix.columns, lambda group, key, column: mix.right(locate(group, 0)[0], key, column))
    scale, operands = fetched(queries, keys, values, group)
    is_strict = mix.dtype == DataType.FLOAT and target.precision != "tf32"
    if is_strict and [operand.by_depth for operand in operands] != [True, True, False]:
        return None
    return Attention(mix, groups, rows, locate, group, row, key, weight, dot, scale, *operands, is_strict)
