"""The schedule of TopK: blocks sort tiles of the rows in shared memory, and each keeps its best `k` as a run.

Where a row is longer than a tile, further launches merge its runs, a warp's worth at a time. An element's place is
the sum of what binary searches of those runs find ahead of it, so no thread waits for another.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.facts import Facts, at_least
from hexopt.expr.index import Index, flatten, loop_index, unflatten
from hexopt.expr.scalar import Scalar
from hexopt.expr.size import Size, Variable, ceil_div, minimum
from hexopt.kernels.gpu import WARP
from hexopt.kernels.memory.access import bytes_of
from hexopt.kernels.reductions.teams import Team, power_of_two_from
from hexopt.kernels.schedule import Schedule, Target, Work, schedule_template
from hexopt.kernels.writing.spelling import TYPES, combiner
from hexopt.kernels.writing.writer import Writer
from hexopt.ops.ordering import TopK
from hexopt.ops.results import Result

_LARGEST_TILE = 2048
_DYNAMIC_TILES = (64, 512)
_FEWEST_SLOTS = 256  # in a block, which sorts several tiles if they are smaller
_MOST_THREADS = 512
_INSTRUCTIONS_TO_COMPARE = 16


class _Runs:
    """For each row, the best of every `span` columns, in order. Once one run spans the row, it is the result."""

    def __init__(self, top: TopK, span: int, facts: Facts) -> None:
        self.top, self.span = top, span
        self.is_last = not facts.decide(at_least(top.columns, span + 1))
        self.count = 1 if self.is_last else ceil_div(top.columns, span)
        self.room = top.k if self.is_last else minimum(top.k, span)
        self.shape = (top.rows, self.count, self.room)
        self.buffers = [top.values, top.indices]
        if not self.is_last:
            self.buffers = [Result("runs", each.dtype, math.prod(self.shape), top) for each in self.buffers]

    def length(self, run: Size) -> Size:
        return self.room if self.is_last else minimum(self.room, self.top.columns - run * self.span)

    def offset(self, row: Size, run: Size, rank: Size) -> Size:
        return self.top.offset(row, rank, self.room) if self.is_last else flatten((row, run, rank), self.shape)

    def entry(self, row: Size, run: Size, rank: Size) -> list[Scalar]:
        """A value and its index."""
        return [scalar.load(buffer, self.offset(row, run, rank)) for buffer in self.buffers]

    def put(self, writer: Writer, row: Size, run: Size, rank: str, entry: Sequence[Scalar]) -> None:
        writer.bind(variable := Variable("rank", self.room), rank)
        offset = self.offset(row, run, variable)
        writer.store(0, *((buffer, offset, part) for buffer, part in zip(self.buffers, entry, strict=True)))


class _Sort(Schedule):
    name = "sort"
    headers = ("top_k",)

    def __init__(self, runs: _Runs) -> None:
        self._runs, self._tiles, self._slots = runs, runs.top.rows * runs.count, max(runs.span, _FEWEST_SLOTS)
        self.outputs, self.threads = runs.buffers, min(self._slots // 2, _MOST_THREADS)
        self.blocks = ceil_div(self._tiles, self._slots // runs.span)
        self.shared_bytes = self._slots * (bytes_of(scalar.computed_as(runs.top.values.dtype)) + 2)

    def work(self) -> Work:
        top, levels = self._runs.top, self._runs.span.bit_length() - 1
        comparisons = self.blocks * (self._slots // 2 * levels * (levels + 1) // 2)
        element = top.at(loop_index("row", top.rows), loop_index("column", top.columns))
        return Work([(element, top.rows * top.columns)], flops=2 * _INSTRUCTIONS_TO_COMPARE * comparisons)

    def write(self, writer: Writer) -> None:
        runs, top, source = self._runs, self._runs.top, writer.source
        dtype = scalar.computed_as(top.values.dtype)
        source.line("extern __shared__ __align__(128) char shared[];")
        source.line(f"auto& values = *reinterpret_cast<{TYPES[dtype]}(*)[{self._slots}]>(shared);")
        source.line(f"auto& places = *reinterpret_cast<Uint16(*)[{self._slots}]>(shared + sizeof(values));")
        with self._each_slot(writer) as (row, run):
            source.line("// The filler after a row's end loses every tie, by its place.")
            source.line(f"const Index column = {writer.index(run * runs.span)} + place;")
            last, column = writer.index(top.columns - 1), Variable("column", top.columns)
            writer.bind(column, source.define("Index", "inside", f"smaller(column, {last})"))
            value, filler = writer.value(top.at(row, column)), writer.value(_worst(dtype, largest=top.largest))
            source.line(f"values[slot] = column <= {last} ? {value} : {filler};")
            source.line("places[slot] = place;")
        source.line(f"sort_tiles<{str(top.largest).lower()}, {runs.span}, {self.threads}>(values, places);")
        with self._each_slot(writer) as (row, run):
            is_kept = f"tile < {writer.index(self._tiles)} && place < {writer.index(runs.length(run))}"
            with source.block(f"if ({is_kept})"):
                index = writer.named(f"{writer.index(run * runs.span)} + places[slot]", DataType.INT64)
                runs.put(writer, row, run, "place", [writer.named("values[slot]", dtype), index])

    @contextlib.contextmanager
    def _each_slot(self, writer: Writer) -> Iterator[Index]:
        """Gives the row and the run of the slot's tile. A tile past the end repeats the last."""
        source, span = writer.source, self._runs.span
        with source.block(f"for (Index slot = threadIdx.x; slot < {self._slots}; slot += {self.threads})"):
            source.line(f"const Index tile = block * {self._slots // span} + slot / {span}, place = slot % {span};")
            if (tile := loop_index("tile", self._tiles)) != 0:
                writer.bind(tile, source.define("Index", "tile", f"smaller(tile, {writer.index(self._tiles - 1)})"))
            yield unflatten(tile, self._runs.shape[:2])


def _worst(dtype: DataType, *, largest: bool) -> Scalar:
    if dtype.is_floating_point() and not largest:
        return scalar.constant(math.nan, dtype)
    return scalar.neutral("maximum" if largest else "minimum", dtype)


class _Merge(Schedule):
    """A team for each entry, with a member for each run that is merged with the entry's own."""

    name = "merge"
    headers = ("rows", "top_k")

    def __init__(self, runs: _Runs, merged: _Runs) -> None:
        self._runs, self._merged, self._team = runs, merged, Team(merged.span // runs.span)
        self._entries = math.prod(runs.shape)
        self._entry = loop_index("entry", self._entries)
        self.outputs, self.threads, self.blocks = merged.buffers, self._team.block, self._team.blocks(self._entries)

    def work(self) -> Work:
        room = self._runs.room
        probes = self._entries * self._team.threads * (room if isinstance(room, int) else self._runs.span).bit_length()
        entry = self._runs.entry(*unflatten(self._entry, self._runs.shape))
        return Work([(part, probes) for part in entry], flops=2 * _INSTRUCTIONS_TO_COMPARE * probes)

    def write(self, writer: Writer) -> None:
        runs, team, source = self._runs, self._team, writer.source
        exists = team.assemble(writer, self._entry, self._entries, 1)
        row, run, rank = unflatten(self._entry, runs.shape)
        entry = runs.entry(row, run, minimum(rank, runs.length(run) - 1))
        writer.bind(member := Variable("member", team.threads), "member")
        rival = run // team.threads * team.threads + member
        searched = minimum(rival, runs.count - 1)
        length = f"{writer.index(rival)} < {writer.index(runs.count)} ? {writer.index(runs.length(searched))} : 0"
        starts = [writer.address(buffer, runs.offset(row, searched, 0)) for buffer in runs.buffers]
        arguments = ", ".join([*starts, length, *map(writer.value, entry)])
        source.line(f"const Index ahead = count_ahead<{str(runs.top.largest).lower()}>({arguments});")
        source.line(f"const Index place = fold_team<{team.geometry}>(ahead, {combiner('add', DataType.INT64)});")
        exists += f" && {writer.index(rank)} < {writer.index(runs.length(run))}"
        with source.block(f"if ({exists} && member == 0 && place < {writer.index(self._merged.room)})"):
            self._merged.put(writer, row, run // team.threads, "place", entry)


@schedule_template.register
def _(top: TopK, result: Result, target: Target) -> list[Schedule]:
    facts, columns = target.facts, top.columns
    tiles = [power_of_two_from(columns)] if isinstance(columns, int) else _DYNAMIC_TILES
    tile = next((each for each in tiles if facts.decide(at_least(each, columns))), _LARGEST_TILE)
    runs = _Runs(top, min(tile, _LARGEST_TILE), facts)
    launches: list[Schedule] = [_Sort(runs)]
    while not runs.is_last:
        at_once = min(WARP, power_of_two_from(runs.count)) if isinstance(runs.count, int) else WARP
        launches.append(_Merge(runs, runs := _Runs(top, runs.span * at_once, facts)))
    return launches
