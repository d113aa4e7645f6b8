"""The scalars that take a loop: the results of reductions and of matrix products. A kernel is built around them.

An anchor is one member of a family, which defines all of them. So a schedule can compute a family in its own order.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from onnx_ir import DataType

from hexopt.expr.index import Index, Shape, flatten
from hexopt.expr.interning import intern
from hexopt.expr.scalar import Scalar, computed_as, neutral, walk
from hexopt.expr.size import Size, Variable


@dataclass(eq=False)
class Reduction:
    """For each index of `shape`, `term(index, k)` for each `k` in `range(extent)`, folded with a primitive."""

    dtype: DataType  # of the terms as they are stored
    combine: str
    shape: Shape
    extent: Size
    term: Callable[[Index, Size], Scalar]

    @cached_property
    def variable(self) -> Variable:
        return Variable("k", self.extent)

    def at(self, index: Index) -> Scalar:
        if self.extent == 0:
            return neutral(self.combine, computed_as(self.dtype))
        if self.extent == 1:
            return self.term(index, 0)
        return intern((self, index), lambda: Reduce(computed_as(self.dtype), self, index))


@dataclass(eq=False)
class Contraction:
    """A batch of matrix products, with its operands as functions of an index."""

    dtype: DataType  # of the operands as they are stored
    batch: Size
    rows: Size
    columns: Size
    depth: Size
    left: Callable[[Size, Size, Size], Scalar]  # (matrix, row, k)
    right: Callable[[Size, Size, Size], Scalar]  # (matrix, k, column)

    @property
    def shape(self) -> Shape:
        return (self.batch, self.rows, self.columns)

    @cached_property
    def longhand(self) -> Reduction:
        """The same as plain sums."""

        def term(index: Index, k: Size) -> Scalar:
            matrix, row, column = index
            return self.left(matrix, row, k) * self.right(matrix, k, column)

        return Reduction(self.dtype, "add", self.shape, self.depth, term)

    def at(self, index: Index) -> Scalar:
        if self.depth == 0:
            return self.longhand.at(index)
        return intern((self, index), lambda: Dot(computed_as(self.dtype), self, index))


Family: TypeAlias = Reduction | Contraction


@dataclass(eq=False)
class Anchor(Scalar):
    dtype: DataType
    family: Family
    index: Index

    @property
    def parts(self) -> Index:
        return self.index

    @property
    def inside(self) -> tuple[Scalar]:
        return (self.body,)

    @property
    def offset(self) -> Size:
        return flatten(self.index, self.family.shape)

    @property
    def loop(self) -> Reduction:
        """The family as plain loops."""
        return self.family.longhand if isinstance(self.family, Contraction) else self.family

    def element(self, k: Size) -> Scalar:
        """One of the terms that are folded."""
        return self.loop.term(self.index, k)

    @cached_property
    def body(self) -> Scalar:
        """The term at `loop.variable`."""
        return self.element(0 if self.loop.extent == 1 else self.loop.variable)


class Reduce(Anchor):
    family: Reduction


class Dot(Anchor):
    family: Contraction


def anchors(*roots: Scalar, nested: bool = False) -> list[Anchor]:
    """The outermost anchors in some expressions, or all of them."""
    return [part for part in walk(*roots, loops=nested) if isinstance(part, Anchor)]
