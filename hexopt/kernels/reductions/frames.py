"""Tensors seen as rows, such that every reduction in them runs along a row and is the same for all of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from hexopt.expr import scalar
from hexopt.expr.anchors import Anchor, Reduce, anchors
from hexopt.expr.facts import at_least, equal
from hexopt.expr.index import Index, count, flatten, loop_index
from hexopt.expr.scalar import DATA, Load, Scalar, walk
from hexopt.expr.size import Size, Variable, substitute, variables
from hexopt.kernels.reductions.digits import (
    Digits,
    combinations,
    in_memory_order,
    is_permutation,
    largest_first,
    spelled,
)
from hexopt.kernels.schedule import Store
from hexopt.ops import Tensor


@dataclass(frozen=True)
class Framed:
    """A store, and which of its elements lies in each column of the frame's row."""

    store: Store
    view: Tensor  # the store's tensor, or a reshape of it
    place: Callable[[Size], Index]
    spread: bool  # whether it has an element for each column, or only one for each row

    def at(self, column: Size) -> Scalar:
        return self.view.at(self.place(column))

    def offset(self, column: Size) -> Size:
        return flatten(self.place(column), self.view.shape)


class Frame:
    """Rows and columns are numbered in the order in which the reductions' input lies in memory."""

    def __init__(self, rows: Size, columns: Size) -> None:
        self.rows, self.columns = rows, columns
        self.row, self.column = loop_index("row", rows), loop_index("column", columns)
        self.outputs: list[Framed] = []
        self.reductions: list[Anchor] = []
        self._order: Callable[[Size], Size] = lambda column: column

    @classmethod
    def around(cls, lead: Store, others: Sequence[Store]) -> Frame | None:
        """With those of the others that fit and that read some of the same elements."""
        if not _are_alike(anchors(lead.sample, nested=True)):
            return None
        for view, digits in _views(lead):
            outermost = anchors(digits.element)
            frame = cls(combinations([d for d in digits.all if _moves(d, outermost)]), outermost[0].loop.extent)
            if (framed := frame._reducing(lead, view, digits)) and not frame._is_wasteful(lead):
                frame._add(framed)
                frame._order_columns()
                for store in others:
                    frame._take_along(store)
                return frame
        return None

    def term(self, reduction: Anchor, column: Size) -> Scalar:
        return reduction.element(self._order(column))

    def loads(self) -> list[Load]:
        """What the reductions read for each column, from the largest tensor down."""
        parts = walk(*(self.term(each, self.column) for each in self.reductions), loops=False)
        return largest_first([part for part in parts if isinstance(part, Load) and self.column in part.variables])

    def _add(self, framed: Framed) -> None:
        self.outputs.append(framed)
        self.reductions = list(dict.fromkeys(self.reductions + anchors(framed.at(self.column), nested=True)))

    def _is_wasteful(self, lead: Store) -> bool:
        """Whether many rows would compute the same, as in the sum of a row's total and a column's."""
        members = (count(anchor.family.shape) for anchor in lead.anchors)
        return not any(lead.tensor.facts.decide(at_least(2 * each, self.rows)) for each in members)

    def _order_columns(self) -> None:
        digits = Digits((self.columns,), lambda index: self.reductions[0].element(*index))
        if (ordered := in_memory_order(digits.all, digits.element, loops=False)) != digits.all:
            self._order = lambda column: digits.index(spelled(column, ordered))[0]

    def _reducing(self, store: Store, view: Tensor, digits: Digits) -> Framed | None:
        """The digits that move the store's reductions make the row, and the others the column."""
        outermost = anchors(digits.element)
        down = in_memory_order([digit for digit in digits.all if _moves(digit, outermost)], digits.element)
        along = in_memory_order([digit for digit in digits.all if digit not in down], digits.element, loops=False)
        if combinations(down) != self.rows:
            return None
        if along and not view.facts.decide(equal(combinations(along), self.columns)):
            return None
        row = spelled(self.row, down)
        framed = Framed(store, view, lambda column: digits.index(row | spelled(column, along)), bool(along))
        return framed if all(map(self._runs_along, anchors(framed.at(self.column), nested=True))) else None

    def _runs_along(self, anchor: Anchor) -> bool:
        return anchor.variables <= {*variables(self.row), DATA}

    def _take_along(self, store: Store) -> None:
        if store.tensor.length not in (self.rows, self.rows * self.columns):
            return
        if not _are_alike([*self.reductions, *anchors(store.sample, nested=True)]):
            return
        if store.anchors:
            found = filter(None, (self._reducing(store, view, digits) for view, digits in _views(store)))
        else:
            found = filter(None, self._plain(store))
        known = set().union(*map(self._reads, self.outputs))
        if framed := next((each for each in found if self._reads(each) & known), None):
            self._add(framed)

    def _reads(self, framed: Framed) -> set[Scalar]:
        element = framed.at(self.column)
        terms = [self.term(anchor, self.column) for anchor in anchors(element, nested=True)]
        parts = walk(element, *terms, loops=False)
        return {p for p in parts if isinstance(p, Anchor) or (isinstance(p, Load) and self._covers(p))}

    def _covers(self, load: Load) -> bool:
        return variables(self.row + self.column) <= load.variables

    def _plain(self, store: Store) -> Iterator[Framed]:
        """A store with no reductions can lie like the reductions' input, like another output, or row after row."""
        tensor = store.tensor
        if tensor.length != self.rows * self.columns:
            return
        flat = tensor.reshape([tensor.length])

        def lying(offset: Callable[[Size], Size]) -> Framed:
            return Framed(store, flat, lambda column: (offset(column),), spread=True)

        yield lying(lambda column: self.row * self.columns + column)
        yield from (lying(each.offset) for each in self.outputs if each.spread and each.view.length == tensor.length)
        for load in filter(self._is_dense, self.loads()):
            yield lying(functools.partial(self._offset, load, self.row))

    def _offset(self, load: Load, row: Size, column: Size) -> Size:
        values = zip((self.row, self.column), (row, column), strict=True)
        return substitute(load.offset, {old: new for old, new in values if isinstance(old, Variable)})

    def _is_dense(self, load: Load) -> bool:
        """Whether it reads each of the first `rows * columns` elements of its buffer once."""
        if DATA in load.variables:
            return False
        digits = Digits((self.rows, self.columns), lambda index: scalar.load(load.buffer, self._offset(load, *index)))
        return isinstance(digits.element, Load) and is_permutation(digits.element.offset, digits.all)


def _are_alike(found: Sequence[Anchor]) -> bool:
    """Whether they are reductions of one length."""
    return all(isinstance(each, Reduce) and each.loop.extent == found[0].loop.extent for each in found)


def _views(store: Store) -> Iterator[tuple[Tensor, Digits]]:
    """A reshape whose axes do not line up with the rows shows them only in the flat offset."""
    for view in dict.fromkeys([store.tensor, store.tensor.reshape([store.tensor.length])]):
        if anchors((digits := Digits(view.shape, view.at)).element):
            yield view, digits


def _moves(digit: Variable, found: Sequence[Anchor]) -> bool:
    return any(digit in anchor.variables for anchor in found)
