"""The row schedule: a team of threads owns a row of a frame, and folds each of its reductions with warp shuffles.

A row that fits stays in registers, so a softmax or a norm reads its input once however many passes it makes. A few
long rows are cut into segments instead. Each pass is then a launch, which leaves a partial result for each segment.
"""

from collections.abc import Iterator, Mapping, Sequence

from hexopt.expr import scalar
from hexopt.expr.anchors import Anchor, Reduce, anchors
from hexopt.expr.facts import at_least
from hexopt.expr.index import loop_index
from hexopt.expr.scalar import Apply, Load, Scalar
from hexopt.expr.size import Size, is_nonnegative, variables
from hexopt.kernels.gpu import WIDEST_ACCESS
from hexopt.kernels.maps.map import Map
from hexopt.kernels.memory.access import bytes_of, is_contiguous, strides, walks_memory
from hexopt.kernels.memory.coalescing import unused_in_stores
from hexopt.kernels.reductions.frames import Frame, Framed
from hexopt.kernels.reductions.teams import Team, team_across, team_folding
from hexopt.kernels.schedule import Schedule, Store, Target, Work, schedule_template
from hexopt.kernels.writing.spelling import TYPES, combiner, operation
from hexopt.kernels.writing.writer import Writer
from hexopt.ops import Tensor
from hexopt.ops.results import Result, Template

_LONGEST_WINDOW = 64
_LONGEST_WINDOW_OF_FEW_ROWS = 16
_ROWS_THAT_FILL_A_GPU = 4096


class Rows(Schedule):
    headers = ("rows",)

    def __init__(
        self,
        frame: Frame,
        team: Team,
        segments: Size,
        partials: Mapping[Anchor, Result],
        goals: Mapping[Anchor, Result],
    ) -> None:
        """It starts from `partials`. It leaves those of `goals` if there are any, and else the frame's outputs."""
        self._frame, self._team, self._partials, self._goals = frame, team, partials, goals
        self._stores = [] if goals else frame.outputs
        self._segments = segments
        self._blocks_in_a_row = segments if goals or any(each.spread for each in self._stores) else 1
        self.name = "rows" if team.abreast == 1 else "columns"
        self.outputs = [*goals.values(), *(each.store.buffer for each in self._stores)]
        self.threads, self.blocks = team.block, team.blocks(frame.rows) * self._blocks_in_a_row

    def work(self) -> Work:
        frame, team = self._frame, self._team

        def column() -> Size:
            """What is in registers is evaluated once, and anything else again for each pass."""
            return frame.column if team.chunks else loop_index("column", frame.columns)

        last_pass, elements = column(), frame.rows * frame.columns
        folded = frame.reductions if self._segments == 1 else list(self._goals)
        evaluations = [(each.at(last_pass), each.view.length) for each in self._stores]
        evaluations += [(frame.term(each, column()), elements) for each in folded]
        reads = frame.rows * self._segments * self._blocks_in_a_row
        evaluations += [(self._partial(each, loop_index("part", self._segments)), reads) for each in self._partials]
        shuffles = len(frame.reductions) * self.blocks * self.threads * (team.threads.bit_length() - 1)
        spread = [
            (each.store.buffer, each.offset(last_pass), each.at(last_pass)) for each in self._stores if each.spread
        ]
        return Work(
            evaluations,
            given=[each.family for each in frame.reductions],
            flops=len(folded) * elements + shuffles,
            registers=len(frame.loads()) * team.width * (team.chunks or 1),
            wasted=elements * unused_in_stores(spread, last_pass if team.abreast == 1 else frame.row),
        )

    def write(self, writer: Writer) -> None:
        frame, team = self._frame, self._team
        self._writer, self._lane, writer.fold = writer, writer.lane(team.width), self._fold
        has_row = team.assemble(writer, frame.row, frame.rows, self._blocks_in_a_row)
        self._held = [self._hold_chunk(number) for number in range(team.chunks or 0)]
        if self._goals:
            writer.bind(segment := loop_index("segment", self._segments), "segment")
            with writer.source.block(f"if ({has_row} && member == 0)"):
                writer.store(0, *((goal, self._slot(segment), each) for each, goal in self._goals.items()))
        if spread := [each for each in self._stores if each.spread]:
            for column, inside in self._columns():
                self._store(spread, column, self._lane, f"{has_row} && {inside}" if inside else has_row)
        if single := [each for each in self._stores if not each.spread]:
            self._store(single, 0, 0, f"{has_row} && member == 0 && segment == 0")

    def _hold_chunk(self, number: int) -> tuple[Size, str | None]:
        """The chunk, and the condition that it lies inside the row."""
        writer, threads, chunks = self._writer, self._team.threads, self._frame.columns // self._team.width
        position, inside = f"member + {number * threads}", None
        if not isinstance(chunks, int) or (number + 1) * threads > chunks:
            inside = writer.source.define("bool", "inside", f"{position} < {writer.index(chunks)}")
            position = f"smaller({position}, {writer.index(chunks - 1)})"
        if (chunk := loop_index("chunk", chunks)) != 0:
            writer.bind(chunk, writer.source.define("Index", "chunk", position))
        return chunk, inside

    def _columns(self) -> Iterator[tuple[Size, str | None]]:
        """One pass over this thread's share of the row."""
        width = self._team.width
        if self._held:
            yield from ((chunk * width + self._lane, inside) for chunk, inside in self._held)
            return
        with self._team.taking_turns(self._writer, self._frame.columns // width, self._blocks_in_a_row) as chunk:
            yield chunk * width + self._lane, None

    def _store(self, outputs: Sequence[Framed], column: Size, lane: Size, condition: str) -> None:
        with self._writer.source.block(f"if ({condition})"):
            self._writer.store(lane, *((each.store.buffer, each.offset(column), each.at(column)) for each in outputs))

    def _slot(self, segment: Size) -> Size:
        frame = self._frame
        return frame.row * self._segments + segment if self._team.abreast == 1 else segment * frame.rows + frame.row

    def _partial(self, reduction: Anchor, segment: Size) -> Scalar:
        return scalar.load(self._partials[reduction], self._slot(segment))

    def _fold(self, reduction: Reduce) -> str | None:
        if reduction not in self._frame.reductions:  # an index that simplified for a column need not for a chunk
            return None
        writer, combine, dtype = self._writer, reduction.family.combine, reduction.dtype
        running = writer.accumulator(reduction)

        def absorb(term: Scalar) -> None:
            if combine == "add" and dtype.is_floating_point() and isinstance(term, Apply) and _is_square(term):
                root = writer.value(term.operands[0])
                step = f"fma({root}, {root}, {running})"
            else:
                step = operation(combine, dtype, [running, writer.value(term)])
            writer.source.line(f"{running} = {step};")

        if reduction in self._partials:
            with self._team.taking_turns(writer, self._segments) as segment:
                absorb(self._partial(reduction, segment))
        else:
            for column, inside in self._columns():
                before = inside and writer.source.define(TYPES[dtype], "before", running)
                with writer.each(self._lane):
                    absorb(self._frame.term(reduction, column))
                if before:
                    writer.source.line(f"{running} = {inside} ? {running} : {before};")
        call = f"fold_team<{self._team.geometry}>({running}, {combiner(combine, dtype)})"
        return writer.source.define(TYPES[dtype], "folded", call)


def _is_square(term: Apply) -> bool:
    return term.name == "multiply" and term.operands[0] is term.operands[1]


class _Pass(Template):
    """What fills partial results."""

    launch: Rows


@schedule_template.register
def _(template: _Pass, result: Result, target: Target) -> list[Schedule]:
    return [template.launch]


def _in_passes(frame: Frame, team: Team, segments: Size, target: Target) -> Rows:
    """The last launch. Each pass before it folds the reductions that wait for no other."""
    partials: dict[Anchor, Result] = {}
    slots = frame.rows * segments
    while waiting := [each for each in frame.reductions if each not in partials]:
        ready = [each for each in waiting if partials.keys() >= set(anchors(each.body))]
        earlier = [Tensor.stored(target.facts, each, (frame.rows,)) for each in partials.values()]
        template = _Pass((*(each.view for each in frame.outputs), *earlier))
        goals = {each: Result("partials", each.dtype, slots, template) for each in ready}
        needed = {inner: partials[inner] for each in ready for inner in anchors(each.body)}
        template.launch = Rows(frame, team, segments, needed, goals)
        partials |= goals
    outermost = anchors(*(each.at(frame.column) for each in frame.outputs))
    return Rows(frame, team, segments, {each: partials[each] for each in outermost}, {})


def _is_window(frame: Frame, load: Load, target: Target) -> bool:
    """Whether the rows are so short and scattered that a plain loop in each thread reads them best."""
    if any(each.spread for each in frame.outputs) or is_contiguous(load.offset, frame.column):
        return False
    if isinstance(frame.columns, int) and frame.columns <= _LONGEST_WINDOW_OF_FEW_ROWS:
        return True
    conditions = at_least(frame.rows, _ROWS_THAT_FILL_A_GPU), at_least(_LONGEST_WINDOW, frame.columns)
    return target.facts.decide_all(conditions)


def _team_for(frame: Frame, target: Target) -> Team:
    loads, spread = frame.loads(), [each.view.dtype for each in frame.outputs if each.spread]
    if loads and walks_memory(loads[0], frame.row) and not is_contiguous(loads[0].offset, frame.column):
        step = strides(loads[0].offset).get(tuple(variables(frame.column)), 0)
        neighbours = step if step != 0 and is_nonnegative(step) else frame.rows
        if not target.facts.decide(at_least(neighbours, 2)):
            return team_folding(frame.columns, 1, target.facts)
        held = bool(spread) or any(anchors(each.body) for each in frame.reductions)
        return team_across(frame.rows, frame.columns, neighbours, loads[0].buffer.dtype, target, held=held)
    read = [load.buffer.dtype for load in loads]
    dtypes = [*spread, *(dtype for dtype in read if dtype.is_floating_point())] or read
    return team_folding(frame.columns, WIDEST_ACCESS // max(map(bytes_of, dtypes), default=4), target.facts)


def find(lead: Store, others: Sequence[Store], target: Target) -> Schedule | None:
    if (frame := Frame.around(lead, others)) is None:
        return None
    if (loads := frame.loads()) and _is_window(frame, loads[0], target):
        return Map([each.store for each in frame.outputs])
    team = _team_for(frame, target)
    segments = team.segments(frame.rows, frame.columns, target)
    return Rows(frame, team, 1, {}, {}) if segments == 1 else _in_passes(frame, team, segments, target)
