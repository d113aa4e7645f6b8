"""How much of an attention one block takes on."""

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
_WIDEST_HEAD = 256
_STAGED_PADDING = 8  # floats after each row of staged sums; the template has the same figure
_MOST_REGISTERS = 152  # that a thread has beside its fragments and addresses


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

    def shared_bytes(self, itemsize: int) -> int:
        operands = self.rows * self.depth + self.stages * self.keys * (self.depth + self.columns)
        return max(operands * itemsize, self.warps_across * self.rows * (self.columns + _STAGED_PADDING) * 4)

    @property
    def registers(self) -> int:
        """For a thread's scores and sums, and for each of its rows a peak, a total and a place in a mask."""
        scores = self.keys * (2 if self.is_strict else 1)  # there each is also shuffled into another register
        return self.rows * (scores + self.warps_across * (self.columns + 16)) // THREADS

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


def choose_tiling(attention: Attention, target: Target) -> Tiling | None:
    """The tallest tile that is more than half full and gives every multiprocessor a block, or else the shortest."""
    facts, itemsize = target.facts, attention.mix.dtype.bitwidth // 8
    depth, columns = _padded(attention.keys.depth, facts), _padded(attention.mix.columns, facts)
    if not depth or not columns:
        return None
    sized = (replace(tiling, depth=depth, columns=columns, is_strict=attention.is_strict) for tiling in TILINGS)
    limit = target.gpu.shared_bytes
    fitting = [each for each in sized if each.shared_bytes(itemsize) <= limit and each.registers <= _MOST_REGISTERS]
    # A block that has a multiprocessor to itself leaves it idle at each barrier.
    fitting.sort(key=lambda tiling: (-tiling.rows, 2 * tiling.shared_bytes(itemsize) > limit))
    for tiling in fitting:
        wishes = (
            at_least(attention.rows, tiling.rows // 2 + 1),
            at_least(tiling.blocks(attention), target.gpu.multiprocessors),
        )
        if tiling.rows == fitting[-1].rows or facts.decide_all(wishes):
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
