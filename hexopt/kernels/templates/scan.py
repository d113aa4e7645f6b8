"""The schedule of a scan: a team steps through a row and carries its total along.

A few long rows are cut into segments, and an earlier launch totals each of them.
"""

import dataclasses

from hexopt.expr import scalar
from hexopt.expr.facts import at_least
from hexopt.expr.index import count, loop_index, unflatten
from hexopt.expr.scalar import Scalar
from hexopt.expr.size import Size, Variable
from hexopt.kernels.memory.access import widest_vector
from hexopt.kernels.reductions.teams import Team, team_across, team_along
from hexopt.kernels.schedule import Schedule, Target, Work, schedule_template
from hexopt.kernels.writing.spelling import TYPES, combiner, operation
from hexopt.kernels.writing.writer import Writer
from hexopt.ops.ordering import Scan
from hexopt.ops.results import Result, sample
from hexopt.ops.selection import Selection


class _OverSegments(Schedule):
    headers = ("rows", "scan")

    def __init__(self, scan: Scan, team: Team, segments: Size, totals: Result, output: Result) -> None:
        self._scan, self._team, self._segments, self._totals = scan, team, segments, totals
        self._row, self._chunks = loop_index("row", scan.rows), scan.columns // team.width
        self._neutral = scalar.neutral(scan.combine, totals.dtype)
        self.outputs, self.threads, self.blocks = [output], team.block, team.blocks(scan.rows) * segments

    def work(self) -> Work:
        elements = self._scan.rows * self._scan.columns
        term = self._scan.at(self._row, loop_index("column", self._scan.columns))
        return Work([(term, elements)], flops=elements, registers=self._team.width)

    def _column(self, chunk: Size, lane: Size) -> Size:
        step = chunk * self._team.width + lane
        return self._scan.columns - 1 - step if self._scan.reverse else step

    def _begin(self, writer: Writer) -> str:
        """Declares `total`, and returns the condition that the team has a row."""
        writer.source.line(f"{TYPES[self._totals.dtype]} total = {writer.value(self._neutral)};")
        return self._team.assemble(writer, self._row, self._scan.rows, self._segments)

    def _absorb(self, writer: Writer, term: Scalar) -> None:
        writer.source.line(f"total = {operation(self._scan.combine, term.dtype, ['total', writer.value(term)])};")

    def _pool(self, writer: Writer) -> None:
        combine = combiner(self._scan.combine, self._totals.dtype)
        writer.source.line(f"total = fold_team<{self._team.geometry}>(total, {combine});")


class _Totals(_OverSegments):
    name = "scan_totals"

    def write(self, writer: Writer) -> None:
        has_row, lane = self._begin(writer), writer.lane(self._team.width)
        with self._team.taking_turns(writer, self._chunks, self._segments) as chunk, writer.each(lane):
            self._absorb(writer, self._scan.at(self._row, self._column(chunk, lane)))
        self._pool(writer)
        place = f"{writer.pointer(self._totals)}[{writer.index(self._row * self._segments)} + segment]"
        writer.source.line(f"if ({has_row} && member == 0) {place} = total;")


class _Steps(_OverSegments):
    name = "scan"

    def work(self) -> Work:
        work = super().work()
        earlier = [(self._total_of(loop_index("part", self._segments)), self.blocks * self._segments)]
        shuffles = work.flops // self._team.width * self._team.threads.bit_length()
        evaluations = [*work.evaluations, *(earlier if self._segments != 1 else [])]
        return dataclasses.replace(work, evaluations=evaluations, flops=2 * (work.flops + shuffles))

    def write(self, writer: Writer) -> None:
        scan, team, source, dtype = self._scan, self._team, writer.source, self._totals.dtype
        has_row, lane, neutral = self._begin(writer), writer.lane(team.width), writer.value(self._neutral)
        if self._segments != 1:
            with source.block(f"for (Index part = member; part < segment; part += {team.threads})"):
                writer.bind(part := Variable("part", self._segments), "part")
                self._absorb(writer, self._total_of(part))
            self._pool(writer)
        begin, end = team.share(writer, self._chunks, self._segments)
        with source.block(f"for (Index first = {begin}; first < {end}; first += {team.threads})"):
            source.line(f"const bool inside = first + member < {end};")
            chunk = Variable("chunk", self._chunks)
            writer.bind(chunk, source.define("Index", "chunk", f"inside ? first + member : {end} - 1"))
            column, term = self._column(chunk, lane), "terms[lane]" if team.width > 1 else "terms[0]"
            source.line(f"{TYPES[dtype]} terms[{team.width}];")
            with writer.each(lane):
                source.line(f"{term} = inside ? {writer.value(scan.at(self._row, column))} : {neutral};")
            arguments = f"terms, total, {neutral}, {combiner(scan.combine, dtype)}"
            source.line(f"scan_team<{team.geometry}, {str(scan.exclusive).lower()}>({arguments});")
            with source.block(f"if ({has_row} && inside)"):
                self._store(writer, lane, column, writer.named(term, dtype))

    def _store(self, writer: Writer, lane: Size, column: Size, total: Scalar) -> None:
        writer.store(lane, (self.outputs[0], self._scan.offset(self._row, column, self._scan.columns), total))

    def _total_of(self, segment: Size) -> Scalar:
        return scalar.load(self._totals, self._row * self._segments + segment)


class _Select(_Steps):
    """Where the term is 1, the total before it is the place for its coordinates."""

    name = "select"
    _scan: Selection

    def _store(self, writer: Writer, lane: Size, column: Size, total: Scalar) -> None:
        source, found = writer.source, self._scan.found
        with writer.each(lane):
            # The bound holds anyway, unless another stream changes the input between the count and this.
            is_kept = f"{writer.value(self._scan.at(0, column))} && {writer.value(total)} < {writer.index(found)}"
            with source.block(f"if ({is_kept})"):
                for axis, coordinate in enumerate(unflatten(column, self._scan.shape)):
                    place = f"{writer.index(axis * found)} + {writer.value(total)}"
                    source.line(f"{writer.pointer(self.outputs[0])}[{place}] = {writer.index(coordinate)};")


@schedule_template.register
def _(scan: Scan, result: Result, target: Target) -> list[Schedule]:
    (x,) = scan.operands
    neighbours = count(x.shape[scan.axis + 1 :])
    if target.facts.decide(at_least(neighbours, 2)):
        team = team_across(scan.rows, scan.columns, neighbours, x.dtype, target, held=False)
    else:
        width = 1 if scan.reverse or neighbours != 1 else widest_vector(x, sample(x))
        team = team_along(scan.columns, width, target.facts)
    segments = team.segments(scan.rows, scan.columns, target)
    totals = Result("totals", scalar.computed_as(x.dtype), scan.rows * segments, scan)
    steps = (_Select if isinstance(scan, Selection) else _Steps)(scan, team, segments, totals, result)
    return [steps] if segments == 1 else [_Totals(scan, team, segments, totals, totals), steps]
