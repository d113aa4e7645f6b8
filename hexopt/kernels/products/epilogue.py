"""What becomes of a product's sums: which stores can be made of them, and the hook that makes those.

A store's element may use several sums of one row, as a gated unit does. Each comes from a *strand*: a range of the
columns of this product, or of another with the same left operand. A schedule then computes the strands interleaved, so
that the sums which belong together meet in one thread.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hexopt.expr.anchors import Anchor, Contraction, Family, anchors
from hexopt.expr.facts import Facts, divisible
from hexopt.expr.index import flatten, loop_index
from hexopt.expr.scalar import DATA, Buffer, Scalar, is_below, select
from hexopt.expr.size import Size, Variable, is_nonnegative, maximum, minimum, substitute, variables
from hexopt.kernels.memory.access import runs_along, vector_start
from hexopt.kernels.memory.coalescing import unused_in_stores
from hexopt.kernels.memory.placing import Placement, inverse
from hexopt.kernels.reductions.teams import power_of_two_from
from hexopt.kernels.schedule import Store
from hexopt.kernels.writing.spelling import TYPES
from hexopt.kernels.writing.writer import Writer

_MOST_STRANDS = 4
GRANULE = 8  # neighbouring columns of one strand, where strands are interleaved in a tile


@dataclass(frozen=True)
class _Strand:
    product: Contraction
    start: int  # its first column


@dataclass(frozen=True)
class _Use:
    """A store that has one element for each row and each of the first `columns` columns of its strands."""

    store: Store
    strands: tuple[_Strand, ...]
    columns: Size
    place: Placement


@dataclass(frozen=True)
class _Window:
    """The stores that are made of a range of the epilogue's columns."""

    start: int
    columns: Size
    uses: Sequence[_Use]

    def elements(self, matrix: Size, row: Size, column: Size) -> Iterator[tuple[Buffer, Size, Scalar]]:
        for use in self.uses:
            index, tensor = use.place((matrix, row, column)), use.store.tensor
            yield use.store.buffer, flatten(index, tensor.shape), tensor.at(index)


class Epilogue:
    def __init__(self, strands: Sequence[_Strand], columns: Size, windows: Sequence[_Window]) -> None:
        """`columns` counts those of one strand."""
        self._strands, self._windows = strands, windows
        self._first = first = strands[0].product
        self.dtype, self.batch, self.rows, self.depth = first.dtype, first.batch, first.rows, first.depth
        self.columns = columns
        self.strands = power_of_two_from(len(strands))  # the last is repeated to make up the number
        self.stores = [use.store for window in windows for use in window.uses]
        self.families = [strand.product for strand in strands]

    @property
    def evaluations(self) -> list[tuple[Scalar, Size]]:
        return [(store.sample, store.tensor.length) for store in self.stores]

    @property
    def runs_down(self) -> bool:
        """Whether the first store is contiguous along the rows, as an image is whose channels come first."""
        row, column, [(_, offset, _), *_] = self._sample
        return runs_along(offset, row, column)

    @property
    def wasted(self) -> Size:
        """Bytes, through the residuals and the further stores that lie another way than the first store."""
        row, column, elements = self._sample
        return self.batch * self.rows * self.columns * unused_in_stores(elements, row if self.runs_down else column)

    @functools.cached_property
    def _sample(self) -> tuple[Size, Size, list[tuple[Buffer, Size, Scalar]]]:
        window = self._windows[0]
        matrix, row, column = (loop_index("i", extent) for extent in (self.batch, self.rows, window.columns))
        return row, column, list(window.elements(matrix, row, column))

    def strand(self) -> Contraction:
        """The first strand, as a product."""
        first, start = self._first, self._strands[0].start
        return dataclasses.replace(first, columns=self.columns, right=lambda m, k, j: first.right(m, k, start + j))

    def product(self, granule: int) -> Contraction:
        """What a schedule has to compute: `granule` columns of each strand in turn."""
        if self.strands == 1:
            return self.strand()
        first, *others = strands = self._strands
        spacing = others[0].start - first.start
        are_even = all(each == _Strand(first.product, first.start + n * spacing) for n, each in enumerate(strands))

        def right(matrix: Size, k: Size, position: Size) -> Scalar:
            column = position // (granule * self.strands) * granule + position % granule
            number = position // granule % self.strands
            if are_even:
                return first.product.right(matrix, k, first.start + minimum(number, len(others)) * spacing + column)
            *values, chosen = (each.product.right(matrix, k, each.start + column) for each in strands)
            for n, value in reversed(list(enumerate(values))):
                chosen = select(is_below(number, n + 1), value, chosen)
            return chosen

        return dataclasses.replace(self._first, columns=self.columns * self.strands, right=right)

    def write(self, writer: Writer, matrix: Size, widest: int, *, down: bool) -> int:
        """Write the hook `epilogue(line, chunk, sums)`, which gets a vector of neighbouring sums for each strand.

        A line is a row, or a column if the chunks run `down`. Returns how many sums a vector holds.
        """
        source = writer.source
        width = widest if widest > 1 and self._can_store(widest, down, writer.facts) else 1
        position, unit = ("line", 1) if down else ("chunk", width)  # of the columns
        with source.block(
            "const auto epilogue = [&](Index line, Index chunk, const auto& sums)", sealed=True, end="};"
        ):
            for window in self._windows:
                if window.columns == self.columns:
                    self._write_window(writer, window, matrix, position, width, down)
                    continue
                first, last = window.start // unit, writer.index((window.start + window.columns) // unit)
                with source.block(f"if ({position} >= {first} && {position} < {last})", sealed=True):
                    self._write_window(writer, window, matrix, f"({position} - {first})", width, down)
        return width

    def _write_window(self, writer: Writer, window: _Window, matrix: Size, at: str, width: int, down: bool) -> None:
        row = loop_index("row", self.rows // (width if down else 1))
        column = loop_index("column", window.columns // (1 if down else width))
        writer.bind(row, "chunk" if down else "line")
        writer.bind(column, at)
        lane = writer.lane(width)
        position = (row * width + lane, column) if down else (row, column * width + lane)
        elements = list(window.elements(matrix, *position))
        for dot in anchors(*(value for _, _, value in elements)):
            strand = 0 if self.strands == 1 else self._strands.index(_strand_of(dot))
            total = f"sums[{strand}][{'lane' if width > 1 else 0}]"
            writer.source.remember(dot, f"{TYPES[dot.dtype]}({total})" if dot.dtype.is_integer() else total)
        writer.store(lane, *elements)

    def _can_store(self, width: int, down: bool, facts: Facts) -> bool:
        """Whether neighbouring sums go to neighbouring memory. If not, neighbouring threads had better take them."""
        extents = [self.rows] if down else [size for each in self._windows for size in (each.start, each.columns)]
        if not facts.decide_all(divisible(extent, width) for extent in extents):
            return False
        window, lane = self._windows[0], Variable("lane", width)

        def index(extent: Size, is_chunked: bool) -> Size:
            return loop_index("i", extent // width) * width + lane if is_chunked else loop_index("i", extent)

        position = index(self.batch, False), index(self.rows, down), index(window.columns, not down)
        return any(vector_start(offset, lane, facts) is not None for _, offset, _ in window.elements(*position))


def epilogue_of(lead: Store, others: Sequence[Store]) -> Epilogue | None:
    """For `lead`, and those of the others that can be made of the same sums."""
    if (first := _use(lead)) is None:
        return None
    strands, products = first.strands, {strand.product for strand in first.strands}
    related = (
        store for store in others if store.anchors and products.issuperset(each.family for each in store.anchors)
    )
    uses = [first, *filter(None, map(_use, related))]
    if len(strands) > 1:
        uses = [use for use in uses if use.columns == first.columns and set(use.strands) <= set(strands)]
        return Epilogue(strands, first.columns, [_Window(0, first.columns, uses)])
    ranges: dict[tuple[int, Size], list[_Use]] = {}
    for use in uses:
        if len(use.strands) == 1:
            ranges.setdefault((use.strands[0].start, use.columns), []).append(use)
    start = min(start for start, _ in ranges)
    windows = [_Window(begin - start, columns, alike) for (begin, columns), alike in ranges.items()]
    end = functools.reduce(maximum, (window.start + window.columns for window in windows))
    return Epilogue([_Strand(strands[0].product, start)], end, windows)


def _use(store: Store) -> _Use | None:
    """None unless the store's elements are proved to correspond one to one to the positions in its strands."""
    tensor = store.tensor
    index = tuple(loop_index("i", extent) for extent in tensor.shape)
    dots = anchors(tensor.at(index))
    product = dots[0].family
    if not isinstance(product, Contraction) or not all(_are_siblings(product, dot.family) for dot in dots):
        return None
    members = (product.batch, product.rows, columns := tensor.length // (product.batch * product.rows))
    strands, offsets = [], set()
    for dot in dots:
        if (strand := _strand_of(dot)) is None:
            return None
        matrix, row, column = dot.index
        column -= strand.start
        is_whole = strand.start == 0 and columns == strand.product.columns
        if not is_whole and not (
            isinstance(columns, int) and is_nonnegative(column) and is_nonnegative(columns - 1 - column)
        ):
            return None
        strands.append(strand)
        offsets.add(flatten((matrix, row, column), members))
    if len(offsets) > 1 or len(set(strands)) < len(strands) or len(strands) > _MOST_STRANDS:
        return None
    if len(strands) > 1 and columns % GRANULE != 0:
        return None
    place = inverse(offsets.pop(), members, index, tensor.shape)
    return place and _Use(store, tuple(sorted(strands, key=lambda strand: strand.start)), columns, place)


def _strand_of(dot: Anchor) -> _Strand | None:
    """The strand that starts with the column which the first element of a store uses."""
    if not isinstance(dot.family, Contraction) or DATA in dot.variables:
        return None
    _, _, column = dot.index
    start = substitute(column, dict.fromkeys(variables(column), 0))
    return _Strand(dot.family, start) if isinstance(start, int) else None


def _are_siblings(product: Contraction, other: Family) -> bool:
    if other is product or not isinstance(other, Contraction):
        return other is product
    extents = (product.batch, product.rows, product.depth)
    if (other.dtype, other.batch, other.rows, other.depth) != (product.dtype, *extents):
        return False
    index = [loop_index("i", extent) for extent in extents]
    return product.left(*index) is other.left(*index)
