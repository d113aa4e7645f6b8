"""The schedule of products with few rows: lays the threads over the weights, and fills the hooks of `cuda/gemv.cuh`."""

import functools
import math
from dataclasses import dataclass, replace

from hexopt.expr.anchors import Contraction, Reduce, anchors
from hexopt.expr.facts import Facts, at_least
from hexopt.expr.index import loop_index
from hexopt.expr.scalar import DATA, HALVES
from hexopt.expr.size import Size, ceil_div, variables
from hexopt.kernels.gpu import WARP
from hexopt.kernels.memory.access import bytes_of
from hexopt.kernels.products.compressed import Compressed, as_compressed, headers_for
from hexopt.kernels.products.epilogue import Epilogue
from hexopt.kernels.products.operands import (
    Operand,
    fetching,
    keeping_left,
    keeping_right,
    right_of,
    sum_type,
    transposed,
)
from hexopt.kernels.reductions.teams import fold_share, power_of_two_from
from hexopt.kernels.schedule import Schedule, Target, Work
from hexopt.kernels.writing.spelling import TYPES, combiner
from hexopt.kernels.writing.writer import Writer

MOST_ROWS = 8
_DYNAMIC_ROWS = (1, 4, MOST_ROWS)  # few, since each is another compilation
_SMALL_BYTES = 4 << 20  # of weights, which arrive in about the time that a launch takes
_WARPS = (2, 4, 8)
_LOADS_IN_FLIGHT = 8  # for each thread; twice as many if they are single elements
_MOST_UNSTAGED_TURNS = {1: 4, 2: 4, 4: 3}  # by the groups. A turn also holds two loads of the left operand.
_MMA_ACROSS = 8  # lanes, in an operand of the tensor cores
_MOST_LEFT_BYTES = 32 << 10  # in shared memory, which leaves room for several blocks


@dataclass(frozen=True)
class _Strip:
    """A block's columns, as the template's parameters of the same names describe them."""

    by_depth: bool
    width: int
    across: int
    groups: int

    @property
    def columns(self) -> int:
        return self.groups * self.across * (1 if self.by_depth else self.width)

    @property
    def depth(self) -> int:
        """Of the loads that a warp makes together."""
        return WARP // self.across * (self.width if self.by_depth else 1)


def _columns_in_load(right: Operand) -> int:
    return right.width if right.has_chunks and not right.by_depth else 1


def _fits_tensor_cores(right: Operand) -> bool:
    """Of compressed weights. What follows the end of a ragged piece may overflow a half."""
    return isinstance(right, Compressed) and right.dtype in HALVES and not right.is_ragged


def _fits_half_core(right: Operand) -> bool:
    return not isinstance(right, Compressed) and right.dtype in HALVES and right.by_depth and right.has_chunks


def _choose_strip(right: Operand, batch: Size, strands: int, rows: int, target: Target) -> _Strip:
    """The widest that gives every multiprocessor a block. Even the narrowest reads whole sectors of each strand."""
    width = right.width if right.has_chunks else 1
    if isinstance(right, Compressed):  # whose loads are so deep that a warp had better spread over more columns
        strips = [_Strip(True, width, _MMA_ACROSS, groups) for groups in (4, 2, 1)]
        strips += [_Strip(True, width, 4, 1)] if rows < (2 if _fits_tensor_cores(right) else MOST_ROWS) else []
    elif right.by_depth or width == 1:
        strips = [_Strip(right.by_depth, width, 4 if right.by_depth else 8, groups) for groups in (4, 2, 1)]
    else:
        strips = [_Strip(False, width, across, 1) for across in (8, 4, 2) if across >= 2 * strands]
    for strip in strips[:-1]:
        blocks = batch * ceil_div(right.outers, strip.columns)
        wishes = at_least(blocks, target.gpu.multiprocessors), at_least(right.outers, strip.columns // 2 + 1)
        if target.facts.decide_all(wishes):
            return strip
    return strips[-1]


def _rows_held(rows: Size, right: Operand, facts: Facts) -> int:
    """Unless the weights are expanded, absent rows cost only registers, which a small product does not miss."""
    if isinstance(rows, int):
        return power_of_two_from(rows)
    weights = right.outers * right.depth * bytes_of(right.dtype)
    if right.is_moved and isinstance(weights, int) and weights <= _SMALL_BYTES:
        return MOST_ROWS
    return next(most for most in _DYNAMIC_ROWS if most == MOST_ROWS or facts.decide(at_least(most, rows)))


class Gemv(Schedule):
    name = "gemv"

    def __init__(self, epilogue: Epilogue, target: Target, *, swapped: bool) -> None:
        """If it is `swapped`, the product's few columns are the template's rows."""
        self.epilogue, self.swapped, facts = epilogue, swapped, target.facts
        self.outputs = [store.buffer for store in epilogue.stores]
        self.matrix = loop_index("matrix", epilogue.batch)
        product = transposed(epilogue.strand()) if swapped else epilogue.strand()
        self.rows, self.row = product.rows, loop_index("row", product.rows)
        self.left, self.right = self._left(product, facts), as_compressed(self._right(product, facts), facts)
        is_in_memory = self.left.is_copied and self.left.by_depth and not anchors(self.left.sample)
        self.is_staged = not (is_in_memory and _fits_half_core(self.right))
        is_any_count = not self.is_staged and not isinstance(product.rows, int)  # the tensor cores take eight anyway
        self.rows_held = MOST_ROWS if is_any_count else _rows_held(product.rows, self.right, facts)
        self.strip = strip = _choose_strip(self.right, product.batch, epilogue.strands, self.rows_held, target)
        is_compressed = isinstance(self.right, Compressed)
        self.headers = ("tiles", *headers_for(self.right), "rows", "gemv", *["gemv_pieces"] * is_compressed)
        has_pairs = _fits_tensor_cores(self.right) and strip.across == _MMA_ACROSS
        self.on_tensor_cores = has_pairs or _fits_half_core(self.right)
        is_widened = is_compressed and not self.on_tensor_cores
        self.factor_bytes = bytes_of(sum_type(product.dtype) if is_widened else product.dtype)
        self.warps, self.turns = self._split(product.depth)
        self.blocks = product.batch * ceil_div(self.right.outers, strip.columns)
        self.threads = self.warps * WARP
        self.lines = self.rows_held + strip.columns  # of the operands, that a block reads
        partial_bytes = strip.columns * bytes_of(sum_type(product.dtype))
        left_bytes = self.turns * strip.depth * self.factor_bytes if self.is_staged else 0
        self.shared_bytes = self.rows_held * self.warps * (partial_bytes + left_bytes)

    def _left(self, product: Contraction, facts: Facts) -> Operand:
        """A team's row. Each block computes it, unless it holds anchors other than reductions of the whole row."""

        def row_of(product: Contraction) -> Operand:
            return Operand(product.dtype, 1, product.depth, lambda _, k: product.left(self.matrix, self.row, k), facts)

        left, known = row_of(product), {*variables(self.matrix), *variables(self.row), DATA}
        if all(isinstance(each, Reduce) and each.variables <= known for each in anchors(left.sample, nested=True)):
            return left
        return row_of(keeping_left(product, facts))

    def _right(self, strand: Contraction, facts: Facts) -> Operand:
        """Strands are interleaved load by load, and the loads are wide only if they are for every strand."""
        right = right_of(strand, self.matrix, facts)
        is_alone = self.epilogue.strands == 1
        for granule in () if is_alone else (_columns_in_load(right), 1):
            right = right_of(self.epilogue.product(granule), self.matrix, facts, by_depth=right.by_depth)
            if _columns_in_load(right) == granule:
                break
        if anchors(right.sample):
            whole = strand if is_alone else self.epilogue.product(1)
            return right_of(keeping_right(whole, facts), self.matrix, facts, by_depth=True)
        return right

    def _split(self, depth: Size) -> tuple[int, int]:
        """The warps, and the turns that each takes in a step, such that the last step is about full."""
        strip = self.strip
        if not self.is_staged and isinstance(depth, int):  # no teams, so any number of warps will do
            slots, most = math.ceil(depth / strip.depth), _MOST_UNSTAGED_TURNS[strip.groups]
            warps = min(math.ceil(slots / most), _WARPS[-1])
            turns = math.ceil(slots / warps)
            return warps, math.ceil(turns / math.ceil(turns / most))
        loads = _LOADS_IN_FLIGHT * (2 if strip.width == 1 else 1)
        turn_bytes = self.rows_held * _WARPS[-1] * strip.depth * self.factor_bytes
        most = min(loads // strip.groups, _MOST_LEFT_BYTES // turn_bytes)
        if not isinstance(depth, int):
            return _WARPS[-1], min(most, _LOADS_IN_FLIGHT // 2)
        wanted = max(self.rows_held, depth / strip.depth / 2)  # a row's team is at least a warp
        warps = next((warps for warps in _WARPS if warps >= wanted), _WARPS[-1])
        turns = math.ceil(depth / (warps * strip.depth))
        return warps, math.ceil(turns / math.ceil(turns / most))

    def work(self) -> Work:
        depth, rows, columns = self.left.depth, self.blocks * self.rows, self.strip.columns
        reductions = anchors(self.left.sample, nested=True)
        evaluations = [
            *((each.body, rows * each.loop.extent) for each in reductions),
            *self.epilogue.evaluations,
        ]
        given = [*self.epilogue.families, *(each.family for each in reductions)]
        work, flops = Work(evaluations, given), 2 * rows * columns * depth
        on_tensor_cores = replace(work, tensor_flops=flops, tensor_type=self.epilogue.dtype)
        work = on_tensor_cores if self.on_tensor_cores else replace(work, flops=flops)
        return fetching(work, (self.left, rows * depth), (self.right, self.blocks * columns * depth))

    def write(self, writer: Writer) -> None:
        source, strip, epilogue = writer.source, self.strip, self.epilogue
        types = f"{TYPES[epilogue.dtype]}, {TYPES[sum_type(epilogue.dtype)]}"
        layout = f"{self.right.major}, {strip.width}, {strip.across}, {strip.groups}, {self.turns}"
        if isinstance(self.right, Compressed):
            layout += f", {self.right.piece}, {'PairCore' if self.on_tensor_cores else 'PieceCore'}"
        elif self.on_tensor_cores:
            layout += f", Vector<{TYPES[epilogue.dtype]}, {strip.width}>, HalfCore"
        shape = ", ".join(map(writer.index, (self.rows, self.right.outers, self.right.depth)))
        source.line(f"Gemv<{types}, {self.rows_held}, {self.warps}, {layout}> gemv(block, {shape});")
        writer.bind(self.matrix, "gemv.matrix")
        writer.bind(self.row, "gemv.row" if self.is_staged else "smaller(gemv.lane_row(), gemv.rows - 1)")
        weights = source.define("auto", "weights", self.right.write(writer, "right"))
        source.line(f"gemv.fetch({weights}, 0);")
        writer.fold = functools.partial(self._fold, writer)
        left = self.left.write(writer, "left")
        epilogue.write(writer, self.matrix, 1, down=self.swapped)
        source.line(
            f"gemv.{'run' if self.is_staged else 'run_unstaged'}<{epilogue.strands}>({left}, {weights}, epilogue);"
        )

    def _fold(self, writer: Writer, reduction: Reduce) -> str:
        source, dtype, combine = writer.source, reduction.dtype, reduction.family.combine
        partial = fold_share(writer, reduction, bytes_of(reduction.family.dtype), "gemv.member", "gemv.TEAM")
        return source.define(TYPES[dtype], "folded", f"gemv.fold_row({partial}, {combiner(combine, dtype)})")
