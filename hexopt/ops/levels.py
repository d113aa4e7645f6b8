"""The products of quantized operands, recognized in their expressions, so that any data movement may come between.

A *level* is a stored byte, and its *distance* is the level less the zero point, as an int32. A dequantized element is a
distance times a scale. Where the scales are the same along the depth they move out of the sums, which leaves an
ordinary product of int32 distances. Its schedule then finds the bytes in those.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.anchors import Contraction
from hexopt.expr.facts import Facts, at_least
from hexopt.expr.index import Index, loop_index
from hexopt.expr.interning import remembered
from hexopt.expr.rewriting import with_terms_mapped
from hexopt.expr.scalar import Apply, Branch, Constant, Scalar
from hexopt.expr.size import Size, variables

BYTES = (DataType.INT8, DataType.UINT8)
_LARGEST_SUM = 2**31 - 1

_Matrix = Callable[[Size, Size, Size], Scalar]  # (matrix, outer, k)


def distance(level: Scalar, zero: Scalar) -> Scalar:
    return scalar.cast(level, DataType.INT32) - scalar.cast(zero, DataType.INT32)


@remembered  # the same variables lead to the same index arithmetic, which is remembered
def _any_place(*extents: Size) -> Index:
    return tuple(map(loop_index, ("matrix", "outer", "k"), extents))


class _Side:
    """An operand of a product. The second operand of each of its leaves is a *parameter*: a scale or a zero point."""

    def __init__(self, at: _Matrix, batch: Size, outers: Size, depth: Size) -> None:
        self.at, self._place, self._k = at, _any_place(batch, outers, depth), loop_index("k", depth)

    @functools.cached_property
    def sample(self) -> Scalar:
        return self.at(*self._place)

    @functools.cached_property
    def any_parameter(self) -> Scalar:
        """To look at, and not to write."""
        return _parameter(self.sample)

    @property
    def varies_along_depth(self) -> bool:
        return bool(self.any_parameter.variables & variables(self._place[-1]))

    def parameter(self, matrix: Size, outer: Size) -> Scalar:
        """Of a row or a column, if it does not vary along the depth."""
        is_shared = not any(self.any_parameter.variables & variables(each) for each in self._place)
        return self.any_parameter if is_shared else _parameter(self.at(matrix, outer, self._k))


@dataclass(frozen=True)
class Levels:
    """An operand of an int32 product, as bytes and a zero point for each row or column."""

    dtype: DataType
    distances: _Side

    @property
    def any_zero(self) -> Scalar:
        return self.distances.any_parameter

    def zero(self, matrix: Size, outer: Size) -> Scalar:
        """As an int32."""
        return self.distances.parameter(matrix, outer)

    def level(self, matrix: Size, outer: Size, k: Size) -> Scalar:
        """Padding is the zero point."""
        element = self.distances.at(matrix, outer, k)
        is_leaf = next(_leaves(element), None) is element
        padding = None if is_leaf else self._byte(self.zero(matrix, outer))
        return _each(element, lambda leaf: self._byte(leaf.operands[0]), padding)

    def _byte(self, value: Scalar) -> Scalar:
        return scalar.cast(_before_cast(value), self.dtype)


def levels_of(product: Contraction) -> tuple[Levels, Levels] | None:
    """Of the left and the right operand, if both are bytes whose zero points are the same along the depth."""
    if product.dtype != DataType.INT32:
        return None
    found = []
    for side in _sides(product):
        dtypes = set(map(_byte_type, _leaves(side.sample)))
        if len(dtypes) != 1 or (dtype := dtypes.pop()) is None or side.varies_along_depth:
            return None
        found.append(Levels(dtype, side))
    return found[0], found[1]


def sums_of(product: Contraction, facts: Facts) -> Callable[[Index], Scalar]:
    """As `product.at`, but summed as integers where that is proved to give the same."""
    left, right = _sides(product)

    @functools.cache
    def integers() -> Contraction | None:
        is_exact = _is_dequantized(product) and reason_for_floats(product, facts) is None
        return _of_distances(product) if is_exact else None

    def at(index: Index) -> Scalar:
        if (sums := integers()) is None:
            return product.at(index)
        matrix, row, column = index
        step = left.parameter(matrix, row) * right.parameter(matrix, column)
        return scalar.cast(sums.at(index), DataType.FLOAT) * step

    return at


def reason_for_floats(product: Contraction, facts: Facts) -> str | None:
    """Why a product of two dequantized operands is not one of integers. None for any other product."""
    if not _is_dequantized(product):
        return None
    if any(side.varies_along_depth for side in _sides(product)):
        return "a scale varies along the axis that is summed over"
    if (levels := levels_of(_of_distances(product))) is None:
        return "its operands are not 8-bit integers with one zero point along the axis that is summed over"
    left, right = (_farthest(each.dtype, each.any_zero) for each in levels)
    if not facts.decide(at_least(deepest := _LARGEST_SUM // (left * right), product.depth)):
        return f"a sum of more than {deepest} terms could overflow int32"
    return None


def _sides(product: Contraction) -> tuple[_Side, _Side]:
    left = _Side(product.left, product.batch, product.rows, product.depth)
    return left, _Side(lambda matrix, i, k: product.right(matrix, k, i), product.batch, product.columns, product.depth)


def _is_dequantized(product: Contraction) -> bool:
    if not product.dtype.is_floating_point() or 0 in (*product.shape, product.depth):
        return False
    samples = (list(_leaves(side.sample)) for side in reversed(_sides(product)))
    return all(leaves and all(map(_is_scaled, leaves)) for leaves in samples)


def _is_scaled(element: Scalar) -> bool:
    match element:
        case Apply(name="multiply", operands=(Apply(name="cast", operands=(Apply(name="subtract") as inner,)), _)):
            return inner.dtype == DataType.INT32 and element.dtype == DataType.FLOAT
    return False


def _of_distances(product: Contraction) -> Contraction:
    def unscaled(element: Scalar) -> Scalar:
        return _each(element, lambda leaf: _before_cast(leaf.operands[0]), scalar.constant(0, DataType.INT32))

    return dataclasses.replace(with_terms_mapped(product, unscaled), dtype=DataType.INT32)


def _byte_type(element: Scalar) -> DataType | None:
    """That of the level in a distance, if the zero point is of it too."""
    match element:
        case Apply(name="subtract", operands=(Apply(name="cast", operands=(level,)), zero)) if level.dtype in BYTES:
            lowest, highest = scalar.finite_range(level.dtype)
            fits = lowest <= zero.value <= highest if isinstance(zero, Constant) else False
            return level.dtype if fits or _before_cast(zero).dtype == level.dtype else None
    return None


def _farthest(dtype: DataType, zero: Scalar) -> int:
    lowest, highest = scalar.finite_range(dtype)
    return int(max(zero.value - lowest, highest - zero.value) if isinstance(zero, Constant) else highest - lowest)


def _before_cast(value: Scalar) -> Scalar:
    return value.operands[0] if isinstance(value, Apply) and value.name == "cast" else value


# Joins and padding make an element a tree of selects. Its leaves are what it chooses among, other than zeros.


def _leaves(element: Scalar) -> Iterator[Scalar]:
    match element:
        case Apply(name="select", operands=(_, then, otherwise)):
            yield from _leaves(then)
            yield from _leaves(otherwise)
        case _ if not scalar.is_constant(element, 0):
            yield element


def _each(element: Scalar, part: Callable[[Apply], Scalar], padding: Scalar | None) -> Scalar:
    """The same choice among a part of each leaf. Without `padding`, any leaf's part will do for a zero."""
    if not isinstance(element, Apply):
        return scalar.constant(0, element.dtype) if padding is None else padding
    if element.name != "select":
        return part(element)
    test, *sides = element.operands
    if padding is None and len(real := [side for side in sides if any(True for _ in _leaves(side))]) == 1:
        return _each(real[0], part, None)
    choose = scalar.branch if isinstance(element, Branch) else scalar.select
    return choose(test, _each(sides[0], part, padding), _each(sides[1], part, padding))


def _parameter(element: Scalar) -> Scalar:
    """That of the leaves, which padding takes from its neighbours."""
    return _each(element, lambda leaf: leaf.operands[1], None)
