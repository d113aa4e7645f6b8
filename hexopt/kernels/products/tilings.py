"""How a tiled product is cut up: its tiles, the depth of its pipeline, and the pieces of its depth."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnx_ir import DataType

from hexopt.expr.anchors import Contraction
from hexopt.expr.size import Size, ceil_div, clamp
from hexopt.kernels.gpu import HANDOVER_SECONDS, WARP, Gpu
from hexopt.kernels.memory.access import bytes_of
from hexopt.kernels.nominal import SHORT, nominal
from hexopt.kernels.products.operands import sum_type
from hexopt.kernels.schedule import Target

_STAGING_SLACK = 8  # sums that pad a row in shared memory; the template has the same figure
_MOST_SUM_BYTES = 256  # in a thread's registers

# One multiprocessor, which is much the same on all GPUs. No GPU has calibrated these.
_FETCH_RATE, _SHARED_RATE = 60e9, 200e9  # bytes a second
_PLAIN_RATE = 100e9  # multiply-adds a second, outside the tensor cores
_INSTRUCTION_RATE = 200e9  # of single threads
_FETCH_SECONDS = 0.6e-6
_HOOK_SECONDS = 0.15e-6  # that a step waits for an operand which is computed from what is in the cache

_MOST_PIECES = 32
_SHORTEST_PIECE = 24 << 10  # bytes that a block reads
# A product is split if one block would read so much, or all of them together.
_LONG_BLOCK, _LARGE_PRODUCT = 192 << 10, 1 << 20
_LINE_WORTH_A_LAUNCH = 32 << 10  # bytes of depth, for a product that needs one to clear its tickets
_DEEPEST = 64 << 10  # elements, beyond which the depth changes no choice


@dataclass(frozen=True)
class Tiling:
    """A block's tile of the product, the warps that share it, and the pipeline that copies the operands."""

    rows: int
    columns: int
    warps: tuple[int, int, int]  # down, across, and along the depth of each step
    stages: int
    step_bytes: int = 128  # of each operand's depth in one stage
    is_narrow: bool = False  # whether it is only for products that are one tile wide
    suffix: str = ""  # of its name, where another has the same tile
    most_pieces: int = 1  # the blocks that may divide a tile's depth

    @property
    def name(self) -> str:
        return f"{self.rows}x{self.columns}{self.suffix}"

    @property
    def threads(self) -> int:
        down, across, deep = self.warps
        return down * across * deep * WARP

    def staged_bytes(self, dtype: DataType) -> int:
        return self.warps[2] * self.rows * (self.columns + _STAGING_SLACK) * bytes_of(sum_type(dtype))

    def shared_bytes(self, dtype: DataType) -> int:
        return max(self.stages * (self.rows + self.columns) * self.step_bytes, self.staged_bytes(dtype))

    def tiles(self, product: Contraction | Problem) -> Size:
        return product.batch * ceil_div(product.rows, self.rows) * ceil_div(product.columns, self.columns)

    def pieces(self, product: Contraction | Problem, gpu: Gpu) -> Size:
        """As many as give each multiprocessor one block. It is a size, so that it makes no variants."""
        if self.most_pieces == 1:
            return 1
        return clamp(gpu.multiprocessors // self.tiles(product), 1, self.most_pieces)


TILINGS = (
    Tiling(128, 128, (4, 2, 1), 3),
    Tiling(128, 64, (4, 2, 1), 3, is_narrow=True),
    Tiling(64, 64, (2, 2, 1), 4),
    Tiling(64, 32, (2, 1, 2), 4, is_narrow=True),
    Tiling(32, 32, (1, 1, 4), 4),
)
# For a deep product with few tiles. The warps split its depth, and each block has many more bytes in flight.
DEEP_TILINGS = (
    Tiling(64, 64, (2, 2, 2), 3, step_bytes=256, suffix="_deep"),
    Tiling(32, 32, (1, 1, 8), 5, step_bytes=256, suffix="_deep"),
    Tiling(16, 32, (1, 1, 8), 3, step_bytes=512),
    Tiling(16, 16, (1, 1, 8), 4, step_bytes=512),
)


@dataclass(frozen=True)
class Demands:
    """What the rest of a schedule asks of its tiles."""

    least_rows: int
    least_columns: int
    on_tensor_cores: bool


@dataclass(frozen=True)
class Problem:
    """A product in nominal numbers."""

    dtype: DataType
    batch: int
    rows: int
    columns: int
    depth: int
    demands: Demands
    gpu: Gpu
    is_first: bool  # of its program's launches, so that there is none yet to clear its tickets

    @property
    def line_bytes(self) -> int:
        return self.depth * bytes_of(self.dtype)


def choose_tiling(product: Contraction, target: Target, demands: Demands) -> Tiling:
    """The largest tile that is more than half full and gives every multiprocessor a block. If even 64 rows do not,
    the one that is modelled to be fastest among those that keep half of the multiprocessors busy."""
    problem = _problem(product, target, demands)
    tiling = _filling(problem) or _fastest(_with_depth(problem, product, target))
    return _trimmed(tiling, product)


def ranked(product: Contraction, target: Target, demands: Demands) -> list[Tiling]:
    """Every tiling that can do the product, whole and split, by its modelled time."""
    problem = _with_depth(_problem(product, target, demands), product, target)
    whole = list(_fitting(problem))
    split = [each for each in (_split(tiling, problem) for tiling in whole) if each.pieces(problem, target.gpu) != 1]
    return [_trimmed(tiling, product) for tiling in sorted([*whole, *split], key=lambda each: _seconds(each, problem))]


def seconds_of_norm(product: Contraction, target: Target, demands: Demands, tiling: Tiling, operations: int) -> float:
    """What it adds if each block computes its own rows, with so many operations for each element."""
    problem = _with_depth(_problem(product, target, demands), product, target)
    gpu, pieces = problem.gpu, _number(tiling.pieces(problem, problem.gpu))
    blocks = ceil_div(_number(tiling.tiles(problem)) * pieces, gpu.multiprocessors)
    steps = ceil_div(problem.line_bytes, tiling.step_bytes * pieces)
    return blocks * (tiling.rows * problem.depth * operations / _INSTRUCTION_RATE + steps * _HOOK_SECONDS)


def _problem(product: Contraction, target: Target, demands: Demands) -> Problem:
    """Each size is told apart only up to where the largest tiles fill the GPU. The depth is not asked for yet."""
    facts, largest, wanted = target.facts, TILINGS[0], target.gpu.multiprocessors
    batch = nominal(product.batch, facts, least=1, most=wanted)
    wanted = ceil_div(wanted, batch)
    known = product.rows if isinstance(product.rows, int) else 1
    across = ceil_div(wanted, ceil_div(known, largest.rows))
    columns = nominal(product.columns, facts, least=TILINGS[-1].columns, most=across * largest.columns)
    down = ceil_div(wanted, ceil_div(columns, largest.columns))
    rows = nominal(product.rows, facts, least=SHORT, most=down * largest.rows)
    return Problem(product.dtype, batch, rows, columns, 0, demands, target.gpu, target.is_first)


def _with_depth(problem: Problem, product: Contraction, target: Target) -> Problem:
    return replace(problem, depth=nominal(product.depth, target.facts, least=SHORT, most=_DEEPEST))


def _fitting(problem: Problem) -> Iterator[Tiling]:
    deep = (tiling for tiling in DEEP_TILINGS if problem.line_bytes > tiling.step_bytes)
    for tiling in (*TILINGS, *deep):
        sums_in_thread = tiling.rows * tiling.columns * tiling.warps[2] // tiling.threads
        if (
            sums_in_thread * bytes_of(sum_type(problem.dtype)) <= _MOST_SUM_BYTES
            and tiling.rows >= problem.demands.least_rows
            and tiling.columns >= problem.demands.least_columns
            and tiling.shared_bytes(problem.dtype) <= problem.gpu.shared_bytes
        ):
            yield tiling


def _suits(tiling: Tiling, problem: Problem) -> bool:
    """Whether it is of the right shape. The small ones have to serve whatever is left."""
    smallest = TILINGS[-1]
    return (
        (tiling.rows <= smallest.rows or problem.rows > tiling.rows // 2)
        and (tiling.columns <= smallest.columns or problem.columns > tiling.columns // 2)
        and not (tiling.is_narrow and problem.columns > tiling.columns)
    )


@functools.lru_cache(4096)
def _filling(problem: Problem) -> Tiling | None:
    large = (tiling for tiling in _fitting(problem) if tiling is not TILINGS[-1] and _suits(tiling, problem))
    return next((tiling for tiling in large if _number(tiling.tiles(problem)) >= problem.gpu.multiprocessors), None)


@functools.lru_cache(4096)
def _fastest(problem: Problem) -> Tiling:
    def rank(tiling: Tiling) -> tuple[bool, float]:
        blocks = _number(tiling.tiles(problem) * tiling.pieces(problem, problem.gpu))
        return 2 * blocks < problem.gpu.multiprocessors, _seconds(tiling, problem)

    suited = (tiling for tiling in _fitting(problem) if tiling.rows < TILINGS[0].rows and _suits(tiling, problem))
    options = (_split(tiling, problem) if _is_worth_splitting(tiling, problem) else tiling for tiling in suited)
    return min(options, key=rank, default=TILINGS[-1])


def _is_worth_splitting(tiling: Tiling, problem: Problem) -> bool:
    """Also where the nominal sizes need no pieces, if smaller ones of their class may."""
    block_bytes = (tiling.rows + tiling.columns) * problem.line_bytes
    pieces = problem.gpu.multiprocessors // _number(tiling.tiles(problem))
    if problem.is_first:
        return pieces > 1 and problem.line_bytes >= _LINE_WORTH_A_LAUNCH
    operand_bytes = problem.batch * (problem.rows + problem.columns) * problem.line_bytes
    return pieces > 0 and (block_bytes >= _LONG_BLOCK or operand_bytes >= _LARGE_PRODUCT)


def _split(tiling: Tiling, problem: Problem) -> Tiling:
    """The last block reads a tile of sums for each piece, so beyond some number more pieces take longer."""
    block_bytes = (tiling.rows + tiling.columns) * problem.line_bytes
    best = math.isqrt(block_bytes // (tiling.rows * tiling.columns * bytes_of(sum_type(problem.dtype))))
    limits = best, block_bytes // _SHORTEST_PIECE, problem.line_bytes // tiling.step_bytes, _MOST_PIECES
    return replace(tiling, most_pieces=max(min(limits), 1))


def _seconds(tiling: Tiling, problem: Problem) -> float:
    """Of the multiprocessor that has the most blocks."""
    gpu, pieces = problem.gpu, _number(tiling.pieces(problem, problem.gpu))
    blocks = ceil_div(_number(tiling.tiles(problem)) * pieces, gpu.multiprocessors)
    rounds = ceil_div(blocks, gpu.shared_bytes // tiling.shared_bytes(problem.dtype))
    steps, sums = ceil_div(problem.line_bytes, tiling.step_bytes * pieces), tiling.rows * tiling.columns
    fetching = blocks * steps * (tiling.rows + tiling.columns) * tiling.step_bytes / _FETCH_RATE
    waiting = rounds * ceil_div(steps, tiling.stages - 1) * _FETCH_SECONDS
    adding = 0 if problem.demands.on_tensor_cores else blocks * sums * problem.depth / pieces / _PLAIN_RATE
    seconds = math.hypot(fetching, waiting, adding) + 2 * blocks * tiling.staged_bytes(problem.dtype) / _SHARED_RATE
    if pieces == 1:
        return seconds
    seconds += gpu.launch_seconds if problem.is_first else 0
    return seconds + HANDOVER_SECONDS + pieces * sums * bytes_of(sum_type(problem.dtype)) / _FETCH_RATE


def _trimmed(tiling: Tiling, product: Contraction) -> Tiling:
    """Stages that a shallow product never fills would only keep other blocks out."""
    if not isinstance(product.depth, int):
        return tiling
    steps = ceil_div(product.depth * bytes_of(product.dtype), tiling.step_bytes)
    return replace(tiling, stages=min(tiling.stages, max(steps, 1) + 1))


def _number(size: Size) -> int:
    assert isinstance(size, int)
    return size
