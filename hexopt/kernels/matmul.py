"""The tiled schedule of matrix products: picks a tiling, and fills the hooks of the template in `cuda/matmul.cuh`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onnx_ir import DataType

from hexopt.expr.anchors import Contraction, anchors
from hexopt.expr.facts import at_least
from hexopt.expr.index import loop_index
from hexopt.expr.scalar import HALVES, walk
from hexopt.expr.size import Size, ceil_div
from hexopt.kernels.access import bytes_of
from hexopt.kernels.compressed import as_compressed, headers_for, levels_in
from hexopt.kernels.epilogue import GRANULE, Epilogue
from hexopt.kernels.gpu import WARP, WIDEST_ACCESS
from hexopt.kernels.operands import (
    Operand,
    fetching,
    keeping_left,
    keeping_right,
    left_of,
    right_of,
    sum_type,
    transposed,
)
from hexopt.kernels.schedule import Schedule, Target, Work
from hexopt.kernels.spelling import TYPES
from hexopt.kernels.writer import Writer

_STAGING_SLACK = 8  # sums that pad a row in shared memory; the template has the same figure
_CACHE_LATENCY_SECONDS = 0.3e-6
_INSTRUCTIONS_PER_OPERATION = 2  # in a typical prologue


@dataclass(frozen=True)
class Tiling:
    """A block's tile of the product, the warps that share it, and the pipeline that copies the operands."""

    rows: int
    columns: int
    warps: tuple[int, int, int]  # down, across, and along the depth of each step
    stages: int
    step_bytes: int = 128  # of each operand's depth in one stage
    is_narrow: bool = False  # whether it is only for products that are one tile wide

    @property
    def threads(self) -> int:
        down, across, deep = self.warps
        return down * across * deep * WARP

    def shared_bytes(self, dtype: DataType) -> int:
        staged = self.warps[2] * self.rows * (self.columns + _STAGING_SLACK) * bytes_of(sum_type(dtype))
        return max(self.stages * (self.rows + self.columns) * self.step_bytes, staged)

    def blocks(self, product: Contraction) -> Size:
        return product.batch * ceil_div(product.rows, self.rows) * ceil_div(product.columns, self.columns)


TILINGS = (
    Tiling(128, 128, (4, 2, 1), 3),
    Tiling(128, 64, (4, 2, 1), 3, is_narrow=True),
    Tiling(64, 64, (2, 2, 1), 4),
    Tiling(64, 32, (2, 1, 2), 4, is_narrow=True),
    Tiling(32, 32, (1, 1, 4), 4),
)
# For a deep product with few tiles. Its depth is split among the warps, and each block has many more bytes in flight.
DEEP_TILING = Tiling(16, 32, (1, 1, 8), 3, step_bytes=512)


def fits_tensor_cores(product: Contraction, precision: str) -> bool:
    return product.dtype in HALVES or (product.dtype == DataType.FLOAT and precision == "tf32")


def choose_tiling(product: Contraction, target: Target, least_rows: int) -> Tiling:
    """The largest tile that is more than half full and still gives every multiprocessor a block."""
    gpu, decide = target.gpu, target.facts.decide

    def fits(tiling: Tiling) -> bool:
        sums_in_thread = tiling.rows * tiling.columns * tiling.warps[2] // tiling.threads
        fits_registers = sums_in_thread * bytes_of(sum_type(product.dtype)) <= 256
        return fits_registers and tiling.rows >= least_rows and tiling.shared_bytes(product.dtype) <= gpu.shared_bytes

    for tiling in filter(fits, TILINGS):
        wishes = (
            at_least(product.columns, tiling.columns // 2 + 1 if tiling.columns > TILINGS[-1].columns else 0),
            at_least(tiling.columns, product.columns if tiling.is_narrow else 0),
            at_least(tiling.blocks(product), gpu.multiprocessors),
            at_least(product.rows, tiling.rows // 2 + 1),
        )
        if target.facts.decide_all(wishes):
            return tiling
    is_deep = at_least(product.depth * bytes_of(product.dtype), 2 * DEEP_TILING.step_bytes)
    return DEEP_TILING if fits(DEEP_TILING) and decide(is_deep) else TILINGS[-1]


class Matmul(Schedule):
    headers: Sequence[str] = ("tiles", "cores", "matmul")

    def __init__(self, epilogue: Epilogue, target: Target) -> None:
        self.epilogue, self.target, facts = epilogue, target, target.facts
        # The template stores along its rows, so the operands trade places where the output runs the other way.
        self.swapped = epilogue.runs_down
        product = transposed(epilogue.product(GRANULE)) if self.swapped else epilogue.product(GRANULE)
        product, for_right = self._as_stored(product)
        self.tiling = tiling = self._tiling(product, GRANULE * epilogue.strands if self.swapped else 0)
        self.on_tensor_cores = fits_tensor_cores(product, target.precision)
        self.name = f"{'matmul' if self.on_tensor_cores else 'exact_matmul'}_{tiling.rows}x{tiling.columns}"
        self.outputs = [store.buffer for store in epilogue.stores]
        self.blocks, self.threads = tiling.blocks(product), tiling.threads
        self.shared_bytes = tiling.shared_bytes(product.dtype)
        self.lines = tiling.rows + tiling.columns  # of the operands, that a block reads
        self.matrix = loop_index("matrix", product.batch)
        self.left, self.right = left_of(product, self.matrix, facts), right_of(for_right, self.matrix, facts)
        if self._is_better_kept(self.left, ceil_div(product.columns, tiling.columns)):
            self.left = left_of(keeping_left(product, facts), self.matrix, facts)
        if self._is_better_kept(self.right, ceil_div(product.rows, tiling.rows)):
            self.right = right_of(keeping_right(for_right, facts), self.matrix, facts)
        self.left, self.right = as_compressed(self.left, facts), as_compressed(self.right, facts)
        self.headers = (*self.headers, *headers_for(self.left, self.right))

    def _as_stored(self, product: Contraction) -> tuple[Contraction, Contraction]:
        """The product of what goes into the tiles, with the type of the left operand and with that of the right."""
        return product, product

    def _tiling(self, product: Contraction, least_rows: int) -> Tiling:
        return choose_tiling(product, self.target, least_rows)

    def _is_better_kept(self, operand: Operand, uses: Size) -> bool:
        """Whether computing an operand for each tile that uses it takes longer than a launch that stores it."""
        if anchors(operand.sample) and not operand.is_moved:
            return True
        if operand.is_moved or operand.is_converted or levels_in(operand):  # widening never takes a launch
            return False
        # All times are in instructions of the whole GPU. A computed operand is not copied ahead, so each step waits.
        gpu, itemsize = self.target.gpu, bytes_of(operand.dtype)
        rate, elements = gpu.flops / 2, self.epilogue.batch * operand.outers * operand.depth
        repeated = (uses - 1) * elements * _INSTRUCTIONS_PER_OPERATION * len(list(walk(operand.sample)))
        waiting = ceil_div(operand.depth * itemsize, self.tiling.step_bytes) * round(_CACHE_LATENCY_SECONDS * rate)
        storing = round(gpu.launch_seconds * rate) + 2 * elements * round(itemsize * rate / gpu.bytes_per_second)
        return bool(self.target.facts.decide(at_least(repeated + waiting, storing)))

    def work(self) -> Work:
        tiling, epilogue, steps = self.tiling, self.epilogue, self.blocks * self.left.depth
        fetches = (self.left, steps * tiling.rows), (self.right, steps * tiling.columns)
        flops, (down, across, _) = 2 * steps * tiling.rows * tiling.columns, tiling.warps
        work = Work(epilogue.evaluations, epilogue.families, wasted=epilogue.wasted)
        if not self.on_tensor_cores:
            return fetching(replace(work, flops=flops), *fetches)
        # ldmatrix cannot transpose 32-bit elements, so each warp that needs them reads them one by one.
        readers = zip(fetches, (across, down), strict=True)
        moves = sum(n * warps for (each, n), warps in readers if not each.by_depth and each.dtype not in HALVES)
        return fetching(replace(work, tensor_flops=flops, tensor_type=epilogue.dtype, moves=moves), *fetches)

    def write(self, writer: Writer) -> None:
        tiling, epilogue, sums = self.tiling, self.epilogue, sum_type(self.epilogue.dtype)
        down, across, deep = tiling.warps
        core = self._core(tiling.rows // down, tiling.columns // across)
        shape = ", ".join(map(writer.index, (self.left.outers, self.right.outers, self.left.depth)))
        pipeline = f"{tiling.stages}, {tiling.step_bytes}"
        writer.source.line(f"const Matmul<{core}, {down}, {across}, {deep}, {pipeline}> matmul(block, {shape});")
        writer.bind(self.matrix, "matmul.matrix")
        operands = f"{self.left.write(writer, 'left')}, {self.right.write(writer, 'right')}"
        width = epilogue.write(writer, self.matrix, WIDEST_ACCESS // bytes_of(sums), down=self.swapped)
        strands = f"{epilogue.strands}, 1" if self.swapped else f"1, {epilogue.strands}"
        hooks = ", ".join([operands, "epilogue", *self._further_hooks(writer)])
        writer.source.line(f"matmul.run<{width}, {strands}>({hooks});")

    def _core(self, rows: int, columns: int) -> str:
        """The C++ type of a warp with so many sums."""
        kind, dtype = "TensorCore" if self.on_tensor_cores else "PlainCore", self.epilogue.dtype
        return f"{kind}<{TYPES[dtype]}, {TYPES[sum_type(dtype)]}, {rows}, {columns}>"

    def _further_hooks(self, writer: Writer) -> list[str]:
        """Write those that the core needs, and return their names."""
        return []
