"""How an operand of a matrix product is fetched: the hooks that `cuda/tiles.cuh` calls."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from onnx_ir import DataType

from hexopt.expr.anchors import Contraction, anchors
from hexopt.expr.facts import Facts, divisible
from hexopt.expr.index import Index, loop_index
from hexopt.expr.scalar import DATA, Apply, Constant, Load, Scalar, computed_as, constant, is_constant, select, walk
from hexopt.expr.size import Size, Variable, ceil_div
from hexopt.kernels.gpu import WIDEST_ACCESS
from hexopt.kernels.memory.access import bytes_of, runs_along, strides, vector_start
from hexopt.kernels.memory.coalescing import unused_bytes
from hexopt.kernels.schedule import Work
from hexopt.kernels.writing.spelling import TYPES
from hexopt.kernels.writing.writer import Writer
from hexopt.ops import Tensor
from hexopt.ops.results import kept

_SMALLEST_COPY = 4  # bytes that cp.async can move
_INSTRUCTIONS_PER_ELEMENT = 4  # of an operand that has no chunks: the bounds, the access and its place in the tile


class Operand:
    """A matrix whose elements `at` gives by outer index and depth, to be fetched as `dtype`.

    Its chunks run the way that its elements lie in memory, unless `by_depth` says which way.
    """

    def __init__(
        self,
        dtype: DataType,
        outers: Size,
        depth: Size,
        at: Callable[[Size, Size], Scalar],
        facts: Facts,
        *,
        by_depth: bool | None = None,
    ) -> None:
        self.dtype, self.outers, self.depth, self.at, self._facts = dtype, outers, depth, at, facts
        self._outer, self._k = loop_index("outer", outers), loop_index("k", depth)
        self.sample = at(self._outer, self._k)
        self._padding = _padding_of(self.sample, dtype)
        if by_depth is None:
            by_depth = not any(runs_along(load.offset, self._outer, self._k) for load in _main_loads(self.sample))
        self.by_depth = by_depth
        self.width = WIDEST_ACCESS // bytes_of(dtype)  # elements in a chunk
        self._line, self._run = (self._outer, depth) if by_depth else (self._k, outers)
        self._chunk = loop_index("chunk", ceil_div(self._run, self.width))

    @property
    def major(self) -> str:
        return "Major::depth" if self.by_depth else "Major::outer"

    @functools.cached_property
    def is_moved(self) -> bool:
        """Whether each element is one in memory, or padding, so that there is nothing to compute."""
        return self._origin_of(self.sample) is not None

    @property
    def is_converted(self) -> bool:
        """Whether it is moved, but for a change between float32 and a half type."""
        return _only_converts(self.sample)

    @property
    def is_copied(self) -> bool:
        """Whether whole chunks go from global to shared memory as they are."""
        return self._fetch in ("copies", "ragged_copies", "padded_copies")

    @property
    def has_chunks(self) -> bool:
        """Whether it is read 128 bits at a time."""
        return self.is_copied or self._fetch == "chunks"

    def evaluations(self, elements: Size) -> list[tuple[Scalar, Size]]:
        """The work of fetching so many elements. A copy tests once for a whole chunk, and reads from one place."""
        origin = self._origin_of(self.sample)
        if origin is None or not self.is_copied:
            return [(self.sample, elements)]
        loads = list(origin.loads)
        tests = [(test, elements // self.width) for test in (*origin.tests, *self._padding)]
        return [*((load, elements // len(loads)) for load in loads), *tests]

    def unused_bytes(self) -> int:
        """In the sectors that are touched, for each element."""
        return 0 if self.has_chunks else unused_bytes(self.sample, [self._k if self.by_depth else self._outer])

    def write(self, writer: Writer, name: str) -> str:
        """Write the hook, under this name. Returns the C++ `Operand` that holds it."""
        source, element_type = writer.source, TYPES[self.dtype]
        indices = (
            {"line": self._line, "chunk": self._chunk} if self.has_chunks else {"outer": self._outer, "k": self._k}
        )
        with source.block(f"const auto {name} = [&]({', '.join(f'Index {index}' for index in indices)})", end="};"):
            for index, variable in indices.items():
                writer.bind(variable, index)
            if self._fetch == "elements":
                source.line(f"return {writer.value(self.sample)};")
            elif self._fetch == "chunks":
                source.line(f"Vector<{element_type}, {self.width}> elements;")
                with writer.each(lane := writer.lane(self.width)):
                    source.line(f"elements[lane] = {element_type}({writer.value(self._in_chunk(lane))});")
                source.line("return elements;")
            else:
                lane = Variable("lane", self.width) if self.is_copied else 0
                origin = self._origin_of(self._in_chunk(lane) if self.is_copied else self.sample)
                assert origin is not None
                fields = origin.address(writer, lane), *map(writer.value, (origin.real, *self._padding))
                source.line(f"return Origin<{element_type}>{{{', '.join(fields)}}};")
        return f"operand<{self.major}, Fetch::{self._fetch}>({name})"

    @property
    def pitch(self) -> Size | None:
        """In elements, if its lines are copied from evenly spaced addresses."""
        return self._spacing(self._in_chunk(Variable("lane", self.width)), self._line)

    def period(self, step: int) -> Size | None:
        """In elements, if the depth is made of whole steps, which are copied from evenly spaced addresses."""
        if not isinstance(self.depth, int) or self.depth % step:
            return None
        number, lane = loop_index("step", self.depth // step), Variable("lane", self.width)
        if self.by_depth:
            element = self.at(self._line, number * step + loop_index("chunk", step // self.width) * self.width + lane)
        else:
            element = self.at(self._chunk * self.width + lane, number * step + loop_index("line", step))
        return self._spacing(element, number)

    def _spacing(self, element: Scalar, index: Size) -> Size | None:
        """How far a copied element moves for each 1 that is added to an index, if that is always the same."""
        if self._fetch != "copies" or not isinstance(element, Load) or DATA in element.variables:
            return None
        found = strides(element.offset)
        parts = [part for part in found if any(index in atom.variables for atom in part)]
        return sum(found[part] for part in parts) if all(part == (index,) for part in parts) else None

    def _origin_of(self, element: Scalar) -> _Origin | None:
        return _origin(element, self.dtype, *self._padding)

    def _in_chunk(self, lane: Size) -> Scalar:
        position = self._chunk * self.width + lane
        return self.at(self._line, position) if self.by_depth else self.at(position, self._line)

    @functools.cached_property
    def _fetch(self) -> str:
        """The best `Fetch` of `cuda/tiles.cuh` that is proved to serve."""
        facts, lane = self._facts, Variable("lane", self.width)
        element = self._in_chunk(lane)

        def is_vector(load: Load) -> bool:
            return vector_start(load.offset, lane, facts) is not None

        origin = self._origin_of(element)
        if origin and not any(lane in test.variables for test in origin.tests) and all(map(is_vector, origin.loads)):
            if facts.decide(divisible(self._run, self.width)):
                return "padded_copies" if self._padding else "copies"
            # The last chunk of a line overhangs its end, as it does a padded tile's, but it stays inside the buffer.
            if not origin.tests and all(
                facts.decide(divisible(load.buffer.length, self.width)) for load in origin.loads
            ):
                return "ragged_copies" if self.by_depth else "copies"
        if any(map(is_vector, _main_loads(element))) and facts.decide(divisible(self._run, self.width)):
            return "chunks"
        return "element_copies" if self.is_moved and bytes_of(self.dtype) >= _SMALLEST_COPY else "elements"


def fetching(work: Work, *fetches: tuple[Operand, Size]) -> Work:
    """`work`, and that of fetching so many elements of each operand."""
    evaluations, copied, wasted, moves = list(work.evaluations), list(work.copied), work.wasted, work.moves
    for operand, elements in fetches:
        evaluations += (own := operand.evaluations(elements))
        copied += [part for part, _ in own if operand.is_copied]
        wasted += elements * operand.unused_bytes()
        moves += 0 if operand.has_chunks else elements * _INSTRUCTIONS_PER_ELEMENT
    return dataclasses.replace(work, evaluations=evaluations, copied=copied, wasted=wasted, moves=moves)


def _main_loads(element: Scalar) -> list[Load]:
    """The loads that are broadcast the least."""
    loads = [part for part in walk(element, loops=False) if isinstance(part, Load)]
    most = max((len(load.variables) for load in loads), default=0)
    return [load for load in loads if len(load.variables) == most]


@dataclass(frozen=True)
class _Origin:
    """An element that is `source` if it is `real`, and otherwise padding."""

    source: Load | tuple[Scalar, _Origin, _Origin]  # a load, or a test that chooses between two more
    real: Scalar

    @property
    def loads(self) -> Iterator[Load]:
        if isinstance(self.source, Load):
            yield self.source
        else:
            yield from (load for side in self.source[1:] for load in side.loads)

    @property
    def tests(self) -> list[Scalar]:
        own = [] if isinstance(self.real, Constant) else [self.real]
        if isinstance(self.source, Load):
            return own
        test, then, otherwise = self.source
        return [*own, test, *then.tests, *otherwise.tests]

    def address(self, writer: Writer, lane: Size) -> str:
        if isinstance(self.source, Load):
            return writer.address(self.source.buffer, self.source.offset - lane)
        test, then, otherwise = self.source
        return f"({writer.value(test)} ? {then.address(writer, lane)} : {otherwise.address(writer, lane)})"


def _padding_of(element: Scalar, dtype: DataType) -> tuple[Scalar, ...]:
    """The one value that bytes are padded with, such as a zero point. Nothing if that is 0."""
    match element:
        case Apply(name="select", operands=(_, then, otherwise)) if bytes_of(dtype) == 1:
            return tuple(side for side in (otherwise, then) if not side.variables and not _is_padding(side, None))[:1]
    return ()


def _is_padding(element: Scalar, padding: Scalar | None) -> bool:
    return is_constant(element, 0) if padding is None else element is padding


def _origin(element: Scalar, dtype: DataType, padding: Scalar | None = None) -> _Origin | None:
    match element:
        case Load() if element.buffer.dtype == dtype:
            return _Origin(element, constant(True, DataType.BOOL))
        case Apply(name="select", operands=(test, then, otherwise)) if _is_padding(then, padding):
            return _padded(~test, _origin(otherwise, dtype, padding))
        case Apply(name="select", operands=(test, then, otherwise)) if _is_padding(otherwise, padding):
            return _padded(test, _origin(then, dtype, padding))
        case Apply(name="select", operands=(test, then, otherwise)):
            if (first := _origin(then, dtype, padding)) and (second := _origin(otherwise, dtype, padding)):
                return _Origin((test, first, second), select(test, first.real, second.real))
    return None


def _only_converts(element: Scalar) -> bool:
    match element:
        case Apply(name="select", operands=(_, then, otherwise)):
            return _only_converts(then) and _only_converts(otherwise)
        case Apply(name="round_to_float16" | "round_to_bfloat16", operands=(inner,)):
            return _only_converts(inner)
    return isinstance(element, Load) or is_constant(element, 0)


def _padded(inside: Scalar, origin: _Origin | None) -> _Origin | None:
    return origin and _Origin(origin.source, inside if isinstance(origin.real, Constant) else inside & origin.real)


def sum_type(dtype: DataType) -> DataType:
    """What the products of operands are added up in. Integers are unsigned there, so that they may wrap around."""
    return DataType[f"UINT{max(dtype.bitwidth, 32)}"] if dtype.is_integer() else computed_as(dtype)


def transposed(product: Contraction) -> Contraction:
    """The same sums with rows and columns exchanged, so that the right operand is the left one."""
    return dataclasses.replace(
        product,
        rows=product.columns,
        columns=product.rows,
        left=lambda matrix, row, k: product.right(matrix, k, row),
        right=lambda matrix, k, column: product.left(matrix, column, k),
    )


def left_of(product: Contraction, matrix: Size, facts: Facts, *, by_depth: bool | None = None) -> Operand:
    at = functools.partial(product.left, matrix)
    return Operand(product.dtype, product.rows, product.depth, at, facts, by_depth=by_depth)


def keeping_left(product: Contraction, facts: Facts) -> Contraction:
    """The same product, whose left operand an earlier launch stores, in the order in which it is best computed."""
    left = left_of(product, matrix := loop_index("matrix", product.batch), facts)
    batch = product.batch if matrix in left.sample.variables else 1
    by_depth = left.by_depth or bool(anchors(left.sample))

    def ordered(matrix: Size, row: Size, k: Size) -> Index:
        return (matrix, row, k) if by_depth else (matrix, k, row)

    shape = ordered(batch, product.rows, product.depth)
    stored = kept(Tensor(facts, product.dtype, shape, lambda index: product.left(*ordered(*index))))
    return dataclasses.replace(product, left=lambda matrix, i, k: stored.at(ordered(matrix if batch != 1 else 0, i, k)))


def right_of(product: Contraction, matrix: Size, facts: Facts, *, by_depth: bool | None = None) -> Operand:
    return left_of(transposed(product), matrix, facts, by_depth=by_depth)


def keeping_right(product: Contraction, facts: Facts) -> Contraction:
    return transposed(keeping_left(transposed(product), facts))
