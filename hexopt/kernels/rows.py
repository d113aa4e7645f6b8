"""The row schedule: a team of threads owns a row, and folds each of its reductions with warp shuffles.

A row that fits stays in registers, so a softmax or a norm reads its input once however many passes it makes.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from hexopt.expr.anchors import Dot, Reduce
from hexopt.expr.facts import Facts, at_least, divisible, equal
from hexopt.expr.index import Index, count, flatten, loop_index, unflatten
from hexopt.expr.scalar import DATA, Scalar, walk
from hexopt.expr.size import Size, ceil_div, variables
from hexopt.kernels.access import walks_memory, widest_vector
from hexopt.kernels.gpu import WARP
from hexopt.kernels.map import Map
from hexopt.kernels.schedule import Schedule, Store, Target, Work
from hexopt.kernels.spelling import TYPES, operation
from hexopt.kernels.writer import Writer
from hexopt.ops import Tensor

_CHUNKS_IN_REGISTERS = 4  # for each thread
_LARGEST_TEAM = 512  # which leaves each thread 128 registers
_SMALLEST_BLOCK = 128
_DYNAMIC_TEAMS = (WARP, 128, _LARGEST_TEAM)  # few, since each is another compilation
_ROWS_THAT_FILL_A_GPU = 4096


@dataclass(frozen=True)
class Frame:
    """An output seen as rows, such that every reduction runs along a row and is the same for all of it."""

    rows: Size
    columns: Size  # the length of the reductions
    spread: bool  # whether the output has an element for each column, or only one for each row
    place: Callable[[Size, Size], Index]  # from a row and a column to an index of the output


def _reductions(element: Scalar) -> list[Reduce]:
    return [part for part in walk(element) if isinstance(part, Reduce)]


def _candidates(output: Tensor) -> Iterator[Frame]:
    index = tuple(loop_index("i", extent) for extent in output.shape)
    element = output.at(index)
    reductions = _reductions(element)
    if not reductions or any(isinstance(part, Dot) for part in walk(element)):
        return
    columns, facts = reductions[0].family.extent, output.facts
    row_axes = [axis for axis in range(output.rank) if any(index[axis] in each.variables for each in reductions)]
    column_axes = [axis for axis in range(output.rank) if axis not in row_axes]
    row_shape, column_shape = ([output.shape[axis] for axis in axes] for axes in (row_axes, column_axes))

    def by_axes(row: Size, column: Size) -> Index:
        placed = zip(row_axes + column_axes, unflatten(row, row_shape) + unflatten(column, column_shape), strict=True)
        return tuple(position for _, position in sorted(placed, key=lambda pair: pair[0]))

    if count(column_shape) != 1 and facts.decide(equal(count(column_shape), columns)):
        yield Frame(count(row_shape), columns, True, by_axes)
    if output.length % columns == 0:  # the rows may have been reshaped since they were reduced
        yield Frame(output.length // columns, columns, True, lambda r, c: unflatten(r * columns + c, output.shape))
    if count(column_shape) == 1:
        yield Frame(output.length, columns, False, by_axes)


def find_frame(output: Tensor) -> Frame | None:
    for frame in _candidates(output):
        row, column = loop_index("row", frame.rows), loop_index("column", frame.columns)
        if all(_runs_along(each, row, frame) for each in _reductions(output.at(frame.place(row, column)))):
            return frame
    return None


def _runs_along(reduction: Reduce, row: Size, frame: Frame) -> bool:
    return reduction.family.extent == frame.columns and reduction.variables <= {*variables(row), DATA}


def prefers_one_thread_a_row(output: Tensor, frame: Frame) -> bool:
    """Whether many rows lie side by side in memory, so that a plain loop in each thread reads it best."""
    row = loop_index("row", frame.rows)
    reductions = _reductions(output.at(frame.place(row, 0)))
    across = not frame.spread and not any(walks_memory(each.body, each.family.variable) for each in reductions)
    return across and bool(output.facts.decide(at_least(frame.rows, _ROWS_THAT_FILL_A_GPU)))


@dataclass(frozen=True)
class _Team:
    threads: int
    width: int  # elements in a chunk
    chunks: int | None  # for each thread; None if the row is too long for registers and is walked again for each pass


def _team(columns: Size, width: int, facts: Facts) -> _Team:
    # A warp reads a short row in whole sectors anyway, so dynamic lengths share one kernel whatever their alignment.
    short = not isinstance(columns, int) and facts.decide(at_least(WARP * _CHUNKS_IN_REGISTERS, columns))
    width = width if not short and facts.decide(divisible(columns, width)) else 1
    chunks = columns // width
    if isinstance(chunks, int):
        wanted = max(min(chunks, WARP), -(-chunks // _CHUNKS_IN_REGISTERS))
        if (threads := 1 << (wanted - 1).bit_length()) <= _LARGEST_TEAM:
            return _Team(threads, width, -(-chunks // threads))
    for threads in _DYNAMIC_TEAMS:
        if facts.decide(at_least(threads * _CHUNKS_IN_REGISTERS, chunks)):
            return _Team(threads, width, _CHUNKS_IN_REGISTERS)
    return _Team(_LARGEST_TEAM, width, None)


class Rows(Schedule):
    name = "rows"
    headers = ("rows",)

    def __init__(self, store: Store, frame: Frame) -> None:
        self.output = output = store.tensor
        self.outputs, self.frame = [store.buffer], frame
        self.row = loop_index("row", frame.rows)
        self.team = _team(frame.columns, widest_vector(output, output.at(frame.place(self.row, 0))), output.facts)
        self.threads = self.team.threads if self.team.threads > WARP else _SMALLEST_BLOCK
        self.blocks = ceil_div(frame.rows, self.threads // self.team.threads)
        self.chunk_count = frame.columns // self.team.width
        self.held: list[tuple[Size, str | None]] = []  # each chunk in registers, and when it lies inside the row

    def work(self) -> Work:
        frame = self.frame
        column = loop_index("column", frame.columns)
        element = self.output.at(frame.place(self.row, column))
        reductions = [each for each in _reductions(element) if _runs_along(each, self.row, frame)]
        terms = [(each.element(column), frame.rows * frame.columns) for each in reductions]
        return Work([(element, self.output.length), *terms], given=[each.family for each in reductions])

    def write(self, writer: Writer) -> None:
        source, team, frame = writer.source, self.team, self.frame
        self.writer, self.lane, writer.fold, self.held = writer, writer.lane(team.width), self._fold, []
        teams = self.threads // team.threads
        source.line("// Every thread takes part in the shuffles, so one past the end repeats the last row or chunk.")
        source.line(f"const Index team = block * {teams} + threadIdx.x / {team.threads};")
        source.line(f"const Index member = threadIdx.x % {team.threads};")
        writer.bind(self.row, source.define("Index", "row", f"smaller(team, {writer.index(frame.rows - 1)})"))
        for number in range(team.chunks or 0):
            self._hold_chunk(f"member + {number * team.threads}", last=(number + 1) * team.threads)
        has_row = f"team < {writer.index(frame.rows)}"
        if frame.spread:
            for column, inside in self._columns():
                self._store(column, self.lane, f"{has_row} && {inside}" if inside else has_row)
        else:
            self._store(0, 0, f"{has_row} && member == 0")

    def _hold_chunk(self, position: str, last: int) -> None:
        writer, inside = self.writer, None
        if not isinstance(self.chunk_count, int) or last > self.chunk_count:
            inside = writer.source.define("bool", "inside", f"{position} < {writer.index(self.chunk_count)}")
            position = f"smaller({position}, {writer.index(self.chunk_count - 1)})"
        writer.bind(chunk := loop_index("chunk", self.chunk_count), writer.source.define("Index", "chunk", position))
        self.held.append((chunk, inside))

    def _columns(self) -> Iterator[tuple[Size, str | None]]:
        """One pass over this thread's share of the row."""
        with contextlib.ExitStack() as loop:
            chunks = self.held
            if self.team.chunks is None:
                name, limit = self.writer.source.fresh("chunk"), self.writer.index(self.chunk_count)
                header = f"for (Index {name} = member; {name} < {limit}; {name} += {self.team.threads})"
                loop.enter_context(self.writer.source.block(header))
                self.writer.bind(chunk := loop_index("chunk", self.chunk_count), name)
                chunks = [(chunk, None)]
            yield from ((chunk * self.team.width + self.lane, inside) for chunk, inside in chunks)

    def _store(self, column: Size, lane: Size, condition: str) -> None:
        index = self.frame.place(self.row, column)
        with self.writer.source.block(f"if ({condition})"):
            self.writer.store(lane, (self.outputs[0], flatten(index, self.output.shape), self.output.at(index)))

    def _fold(self, reduction: Reduce) -> str | None:
        if not _runs_along(reduction, self.row, self.frame):
            return None
        writer, dtype = self.writer, reduction.dtype
        partial = writer.accumulator(reduction)
        for column, inside in self._columns():
            with writer.each(self.lane):
                step = operation(reduction.family.combine, dtype, [partial, writer.value(reduction.element(column))])
                writer.source.line(f"{partial} = {inside} ? {step} : {partial};" if inside else f"{partial} = {step};")
        combine = f"[](auto a, auto b) {{ return {operation(reduction.family.combine, dtype, ['a', 'b'])}; }}"
        return writer.source.define(TYPES[dtype], "folded", f"fold_team<{self.team.threads}>({partial}, {combine})")


def find(lead: Store, others: Sequence[Store], target: Target) -> Schedule | None:
    if (frame := find_frame(lead.tensor)) is None:
        return None
    return Map([lead]) if prefers_one_thread_a_row(lead.tensor, frame) else Rows(lead, frame)
