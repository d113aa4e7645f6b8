"""How threads share rows. `cuda/rows.cuh` has what they then do together."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from onnx_ir import DataType

from hexopt.expr.anchors import Reduce
from hexopt.expr.facts import Facts, at_least, divisible
from hexopt.expr.index import loop_index
from hexopt.expr.size import Size, Variable, ceil_div, minimum
from hexopt.kernels.gpu import SECTOR, WARP, WIDEST_ACCESS
from hexopt.kernels.memory.access import bytes_of
from hexopt.kernels.schedule import Target
from hexopt.kernels.writing.spelling import operation
from hexopt.kernels.writing.writer import Writer

_LARGEST_BLOCK = 512  # which leaves each thread 128 registers
_SMALLEST_BLOCK = 128
_CHUNKS_IN_REGISTERS = 4  # for each thread
_ELEMENTS_IN_REGISTERS = 16  # where a chunk is one element
_LINE_OF_CHUNKS = 8  # wide ones, which fill a line of the cache
# The classes of dynamic lengths are few, since each is another compilation.
_DYNAMIC_TEAMS = (WARP, 128, _LARGEST_BLOCK)
_DYNAMIC_LENGTHS = (_ELEMENTS_IN_REGISTERS, 256)
_ELEMENTS_WORTH_A_LAUNCH = 64  # for each thread
_ELEMENTS_WORTH_A_BLOCK = 8


@dataclass(frozen=True)
class Team:
    """The threads that own a row. They take turns at its chunks."""

    threads: int
    width: int = 1  # elements in a chunk
    chunks: int | None = None  # that each thread holds in registers; None if each pass loops over the row
    abreast: int = 1  # teams whose threads alternate, for rows that lie side by side in memory
    is_exact: bool = False  # whether it was made for one length of row

    @property
    def block(self) -> int:
        """A warp with several wide loads in flight is a block of its own, so that few rows still spread over a GPU."""
        span, is_busy = self.threads * self.abreast, self.is_exact and self.width > 1 and (self.chunks or 0) > 1
        return span if span > WARP or (span == WARP and is_busy) else _SMALLEST_BLOCK

    @property
    def geometry(self) -> str:
        """The arguments of a template in `rows.cuh`."""
        return f"{self.threads}, {self.abreast}"

    def blocks(self, rows: Size) -> Size:
        return ceil_div(rows, self.block // self.threads)

    def segments(self, rows: Size, columns: Size, target: Target) -> Size:
        """Among how many blocks to divide each row: more than one only if a few long rows would leave the GPU idle."""
        facts, multiprocessors, blocks = target.facts, target.gpu.multiprocessors, self.blocks(rows)
        is_long = self.chunks is None and facts.decide(at_least(columns, self.threads * _ELEMENTS_WORTH_A_LAUNCH))
        if not is_long or not facts.decide(at_least(multiprocessors // 2, blocks)):
            return 1
        return minimum(ceil_div(2 * multiprocessors, blocks), ceil_div(columns, self.threads * _ELEMENTS_WORTH_A_BLOCK))

    def assemble(self, writer: Writer, row: Size, rows: Size, segments: Size) -> str:
        """Defines `member` and `segment`, binds `row`, and returns the condition that the row is the team's own."""
        source, span = writer.source, self.threads * self.abreast
        source.line(f"[[maybe_unused]] const Index segment = residue(block, {writer.divisor(segments)});")
        first = f"quotient(block, {writer.divisor(segments)}) * {self.block // self.threads}"
        within = f"threadIdx.x / {span} * {self.abreast} + threadIdx.x % {self.abreast}"
        source.line(f"const Index team = {first} + {within};")
        source.line(f"const Index member = threadIdx.x / {self.abreast} % {self.threads};")
        if self.block == self.threads:
            writer.bind(row, "team")
            return "true"
        source.line("// Every thread takes part in the shuffles, so one past the end repeats the last row or chunk.")
        if row != 0:
            writer.bind(row, source.define("Index", "row", f"smaller(team, {writer.index(rows - 1)})"))
        return f"team < {writer.index(rows)}"

    def share(self, writer: Writer, chunks: Size, segments: Size) -> tuple[str, str]:
        """Where the chunks of this block's segment begin and end."""
        if segments == 1:
            return "0", writer.index(chunks)
        span = writer.index(ceil_div(chunks, segments * self.threads) * self.threads)
        begin = writer.source.define("Index", "begin", f"segment * ({span})")
        return begin, writer.source.define("Index", "end", f"smaller({begin} + {span}, {writer.index(chunks)})")

    @contextlib.contextmanager
    def taking_turns(self, writer: Writer, chunks: Size, segments: Size = 1) -> Iterator[Size]:
        """A loop over this thread's chunks of the block's segment."""
        (begin, end), name = self.share(writer, chunks, segments), writer.source.fresh("chunk")
        with writer.source.block(f"for (Index {name} = {begin} + member; {name} < {end}; {name} += {self.threads})"):
            writer.bind(chunk := Variable("chunk", chunks), name)
            yield chunk


def power_of_two_from(least: int) -> int:
    return 1 << (least - 1).bit_length()


def team_along(columns: Size, width: int, facts: Facts) -> Team:
    """For rows whose elements are neighbours in memory."""
    # A warp reads a short row in whole sectors anyway, so dynamic lengths share one kernel whatever their alignment.
    short = not isinstance(columns, int) and facts.decide(at_least(WARP * _CHUNKS_IN_REGISTERS, columns))
    width = width if not short and facts.decide(divisible(columns, width)) else 1
    chunks = columns // width
    if isinstance(chunks, int):
        threads = power_of_two_from(max(min(chunks, WARP), ceil_div(chunks, _CHUNKS_IN_REGISTERS)))
        if threads <= _LARGEST_BLOCK:
            return Team(threads, width, ceil_div(chunks, threads))
    for threads in _DYNAMIC_TEAMS:
        if facts.decide(at_least(threads * _CHUNKS_IN_REGISTERS, chunks)):
            return Team(threads, width, _CHUNKS_IN_REGISTERS)
    return Team(_LARGEST_BLOCK, width)


def team_folding(columns: Size, width: int, facts: Facts) -> Team:
    """As `team_along`, with fewer threads for a short row, since each round of shuffles costs as much as an element."""
    team = team_along(columns, width, facts)
    if not isinstance(columns, int) or not team.chunks:
        return team
    chunks = columns // team.width
    most = _ELEMENTS_IN_REGISTERS if team.width == 1 else 2
    threads = team.threads
    if chunks <= WARP * most:
        least = min(chunks, WARP if team.width == 1 else _LINE_OF_CHUNKS)
        threads = power_of_two_from(max(least, ceil_div(chunks, most)))
    return Team(threads, team.width, ceil_div(chunks, threads), is_exact=True)


def team_across(rows: Size, columns: Size, neighbours: Size, dtype: DataType, target: Target, *, held: bool) -> Team:
    """For rows of which `neighbours` at a time lie side by side. If they fit, they can be `held` in registers."""
    facts = target.facts
    widest = min(WARP, power_of_two_from(neighbours)) if isinstance(neighbours, int) else WARP
    narrowest = min(widest, SECTOR // bytes_of(dtype))
    length = columns if isinstance(columns, int) else None
    if length is None and held:
        length = next((bound for bound in _DYNAMIC_LENGTHS if facts.decide(at_least(bound, columns))), None)
    most = _LARGEST_BLOCK // narrowest
    threads = most if length is None else power_of_two_from(ceil_div(length, _ELEMENTS_IN_REGISTERS))
    if held and length and threads <= most:
        return Team(threads, 1, ceil_div(length, threads), min(widest, _LARGEST_BLOCK // threads))
    abreast = widest if facts.decide(at_least(rows, WARP * target.gpu.multiprocessors)) else narrowest
    return Team(min(threads, _LARGEST_BLOCK // abreast), abreast=abreast)


def fold_share(writer: Writer, reduction: Reduce, element_bytes: int, member: str, team: str, pragma: str = "") -> str:
    """One thread's share of a reduction that a product's kernel computes on the side, as for a norm of its rows.

    The members of a team take turns at the widest chunks. Returns the name of this one's partial result.
    """
    extent, width = reduction.family.extent, WIDEST_ACCESS // element_bytes
    width = width if writer.facts.decide(divisible(extent, width)) else 1
    partial, chunk, lane = writer.accumulator(reduction), loop_index("chunk", extent // width), writer.lane(width)
    loop = f"for (Index chunk = {member}; chunk < {writer.index(extent // width)}; chunk += {team})"
    with writer.source.block(f'_Pragma("{pragma}") {loop}' if pragma else loop):
        writer.bind(chunk, "chunk")
        with writer.each(lane):
            term = writer.value(reduction.element(chunk * width + lane))
            writer.source.line(f"{partial} = {operation(reduction.family.combine, reduction.dtype, [partial, term])};")
    return partial
