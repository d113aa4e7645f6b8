"""How much of an attention one block takes on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from hexopt.expr.facts import Facts, at_least
from hexopt.expr.size import Size, ceil_div
from hexopt.kernels.attention.pattern import Attention
from hexopt.kernels.gpu import WARP
from hexopt.kernels.nominal import SHORT, nominal
from hexopt.kernels.schedule import Target

WARPS = 4
THREADS = WARPS * WARP
_FRAGMENT = 16  # every side of a tile is a multiple of this
_SLAB = 64  # and of a tile that wgmma reads
_WIDEST_HEAD = 256
_STAGED_PADDING = 8  # floats after each row of staged sums; the template has the same figure
_MOST_REGISTERS = 152  # that a thread has beside its fragments and addresses
_MOST_WGMMA_REGISTERS = 176  # since it has no fragments of keys and values


@dataclass(frozen=True)
class Tiling:
    """A block's queries, the keys that it takes in one step, and how many of its warps divide those keys."""

    rows: int
    keys: int
    warps_across: int = 1
    stages: int = 1  # of keys, and as many of values
    depth: int = 0  # the padded size of a query or a key
    columns: int = 0  # and of a value
    is_strict: bool = False
    strips: int = 1  # of `columns` each, in a value. Each has blocks of its own, which repeat the scores.
    has_wgmma: bool = False

    @property
    def name(self) -> str:
        return f"{'wgmma_' * self.has_wgmma}attention_{self.rows}x{self.keys}"

    def shared_bytes(self, itemsize: int) -> int:
        operands = self.rows * self.depth + self.stages * self.keys * (self.depth + self.columns)
        return max(operands * itemsize, self.warps_across * self.rows * (self.columns + _STAGED_PADDING) * 4)

    @property
    def registers(self) -> int:
        """For a thread's scores and sums, and for each of its rows a peak, a total and a place in a mask."""
        scores = self.keys * (2 if self.is_strict else 1)  # there each is also shuffled into another register
        queries = self.depth // 2 if self.has_wgmma else 0
        return self.rows * (queries + scores + self.warps_across * (self.columns + 16)) // THREADS

    def blocks(self, attention: Attention) -> Size:
        return attention.groups * ceil_div(attention.rows, self.rows) * self.strips


# In order of preference. Few rows do little work on each key, so there a second stage keeps more loads in flight.
TILINGS = (
    Tiling(128, 64),
    Tiling(128, 32),
    Tiling(64, 64),
    Tiling(64, 32),
    Tiling(32, 64, warps_across=2),
    Tiling(32, 32, warps_across=2),
    Tiling(16, 64, warps_across=4, stages=2),
    Tiling(16, 64, warps_across=4),
)
WARPGROUP_TILINGS = (Tiling(128, 64, has_wgmma=True), Tiling(64, 64, has_wgmma=True))


def fitting(tilings: Iterable[Tiling], attention: Attention, target: Target) -> list[Tiling]:
    """Those that fit a multiprocessor at the attention's head sizes: the tallest first, and of those the best."""
    facts, itemsize, limit = target.facts, attention.mix.dtype.bitwidth // 8, target.gpu.shared_bytes
    depth, columns = _padded(attention.keys.depth, facts), _padded(attention.mix.columns, facts)
    if not depth or not columns:
        return []

    def sized(tiling: Tiling) -> Tiling:
        unit = _SLAB if tiling.has_wgmma else _FRAGMENT
        whole_depth, whole_columns = (-(-size // unit) * unit for size in (depth, columns))
        return replace(tiling, depth=whole_depth, columns=whole_columns, is_strict=attention.is_strict)

    def fits(tiling: Tiling) -> bool:
        most = _MOST_WGMMA_REGISTERS if tiling.has_wgmma else _MOST_REGISTERS
        return tiling.shared_bytes(itemsize) <= limit and tiling.registers <= most

    # A block that has a multiprocessor to itself leaves it idle at each barrier.
    return sorted(filter(fits, map(sized, tilings)), key=lambda t: (-t.rows, 2 * t.shared_bytes(itemsize) > limit))


def choose_tiling(attention: Attention, target: Target) -> Tiling | None:
    """The tallest tile that is more than half full and gives every multiprocessor a block, or else the shortest."""
    possible = fitting(TILINGS, attention, target)
    for tiling in possible:
        wishes = (
            at_least(attention.rows, tiling.rows // 2 + 1),
            at_least(tiling.blocks(attention), target.gpu.multiprocessors),
        )
        if tiling.rows == possible[-1].rows or target.facts.decide_all(wishes):
            return tiling
    return None


def in_strips(tiling: Tiling, attention: Attention, target: Target) -> Tiling:
    """For a grid that leaves most multiprocessors idle. Each block then reads and mixes only a part of the values."""
    if tiling.warps_across != WARPS or attention.mix.columns != tiling.columns or tiling.columns % (2 * _FRAGMENT):
        return tiling
    room = target.gpu.multiprocessors
    room //= nominal(attention.groups, target.facts, least=1, most=room)
    if room > 1:
        room //= -(-nominal(attention.rows, target.facts, least=SHORT, most=room * tiling.rows) // tiling.rows)
    fragments = tiling.columns // _FRAGMENT
    strips = max(n for n in range(1, fragments + 1) if fragments % n == 0 and n <= max(room, 1))
    return replace(tiling, columns=tiling.columns // strips, strips=strips)


def _padded(size: Size, facts: Facts) -> int | None:
    classes = range(_FRAGMENT, _WIDEST_HEAD + 1, _FRAGMENT) if isinstance(size, int) else (32, 64, 128, _WIDEST_HEAD)
    return next((padded for padded in classes if facts.decide(at_least(padded, size))), None)
