"""The tiled schedule of matrix products: fills the hooks of the template in `cuda/matmul.cuh`."""

from collections.abc import Sequence
from dataclasses import replace

from onnx_ir import DataType

from hexopt.expr.anchors import Contraction, anchors
from hexopt.expr.index import loop_index
from hexopt.expr.scalar import HALVES, Buffer, walk
from hexopt.expr.size import Size, ceil_div, if_zero
from hexopt.kernels.gpu import WARP, WIDEST_ACCESS
from hexopt.kernels.memory.access import bytes_of
from hexopt.kernels.nominal import roughly_at_least
from hexopt.kernels.products.compressed import as_compressed, headers_for, levels_in
from hexopt.kernels.products.epilogue import GRANULE, Epilogue
from hexopt.kernels.products.operands import (
    Operand,
    fetching,
    keeping_left,
    keeping_right,
    left_of,
    right_of,
    sum_type,
    transposed,
)
from hexopt.kernels.products.row_statistics import Statistics
from hexopt.kernels.products.tickets import Tickets
from hexopt.kernels.products.tilings import Demands, Tiling, choose_tiling, seconds_of_norm
from hexopt.kernels.schedule import Schedule, Target, Work
from hexopt.kernels.writing.spelling import TYPES
from hexopt.kernels.writing.writer import Writer

_CACHE_LATENCY_SECONDS = 0.3e-6
_INSTRUCTIONS_PER_OPERATION = 2  # in a typical prologue
_MOST_UNROLLED = 8  # steps; more would be slow to compile, and to fetch into the instruction cache


def fits_tensor_cores(product: Contraction, precision: str) -> bool:
    return product.dtype in HALVES or (product.dtype == DataType.FLOAT and precision == "tf32")


class Matmul(Schedule):
    headers: Sequence[str] = ("tiles", "cores", "pieces", "matmul")

    def __init__(
        self, epilogue: Epilogue, target: Target, tiling: Tiling | None = None, *, may_norm: bool = True
    ) -> None:
        self.epilogue, self.target, facts = epilogue, target, target.facts
        # The template stores along its rows, so the operands trade places where the output runs the other way.
        self.swapped = epilogue.runs_down
        product = transposed(epilogue.product(GRANULE)) if self.swapped else epilogue.product(GRANULE)
        product, for_right = self._as_stored(product)
        self.product, self.on_tensor_cores = product, fits_tensor_cores(product, target.precision)
        self.tiling = tiling = self._adjusted(tiling or choose_tiling(product, target, self.demands))
        self.pieces = tiling.pieces(product, target.gpu)
        self.outputs = [store.buffer for store in epilogue.stores]
        self.blocks, self.threads = tiling.tiles(product) * self.pieces, tiling.threads
        if self.pieces != 1:
            sums = if_zero(self.pieces - 1, 0, self.blocks) * tiling.rows * tiling.columns
            self.scratch = Buffer("partials", sum_type(epilogue.dtype), sums), Tickets(target.gpu)
        self.shared_bytes = tiling.shared_bytes(product.dtype)
        self.matrix = loop_index("matrix", product.batch)
        self.left, self.right = left_of(product, self.matrix, facts), right_of(for_right, self.matrix, facts)
        self.statistics = self._statistics() if may_norm else None
        if self.statistics:
            self.left, self.headers = left_of(self.statistics.product, self.matrix, facts), (*self.headers, "rows")
        elif self._is_better_kept(self.left, ceil_div(product.columns, tiling.columns)):
            self.left = left_of(keeping_left(product, facts), self.matrix, facts)
        if self._is_better_kept(self.right, ceil_div(product.rows, tiling.rows)):
            self.right = right_of(keeping_right(for_right, facts), self.matrix, facts)
        self.left, self.right = as_compressed(self.left, facts), as_compressed(self.right, facts)
        self.headers = (*self.headers, *headers_for(self.left, self.right))
        self.name = f"{self.kind}_{tiling.name}{'_split' * bool(self.scratch)}{'_normed' * bool(self.statistics)}"

    def _as_stored(self, product: Contraction) -> tuple[Contraction, Contraction]:
        """The product of what goes into the tiles, with the type of the left operand and with that of the right."""
        return product, product

    @property
    def kind(self) -> str:
        return "matmul" if self.on_tensor_cores else "exact_matmul"

    @property
    def demands(self) -> Demands:
        strands = self.epilogue.strands
        is_plain = self.on_tensor_cores and (self.swapped or strands == 1)
        return Demands(GRANULE * strands if self.swapped else 0, 16 if is_plain else 32, self.kind != "exact_matmul")

    def _adjusted(self, tiling: Tiling) -> Tiling:
        return tiling

    @property
    def steps(self) -> Size:
        """Along the depth, in all the blocks together."""
        return self.tiling.tiles(self.product) * self.left.depth

    @property
    def exchanged(self) -> Size:
        """Bytes of partial sums."""
        product, tiling = self.product, self.tiling
        sums = product.batch * product.rows * ceil_div(product.columns, tiling.columns) * tiling.columns
        return if_zero(self.pieces - 1, 0, self.pieces) * sums * bytes_of(sum_type(product.dtype))

    def _statistics(self) -> Statistics | None:
        """Those of a norm in the left operand, if every block can gather them in less time than a launch takes."""
        product, target = self.product, self.target
        if not (product.dtype.is_floating_point() and self.left.by_depth and anchors(self.left.sample)):
            return None
        if not (found := Statistics(product, self.matrix, self.tiling)).are_of_rows:
            return None
        if self.shared_bytes + found.shared_bytes > target.gpu.shared_bytes:
            return None
        seconds = seconds_of_norm(product, target, self.demands, self.tiling, found.operations)
        return found if seconds < target.gpu.launch_seconds else None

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
        return roughly_at_least(repeated + waiting, storing, self.target.facts)

    def work(self) -> Work:
        tiling, epilogue, steps = self.tiling, self.epilogue, self.steps
        fetches = (self.left, steps * tiling.rows), (self.right, steps * tiling.columns)
        flops, (down, across, _) = 2 * steps * tiling.rows * tiling.columns, tiling.warps
        work = Work(epilogue.evaluations, epilogue.families, exchanged=self.exchanged, wasted=epilogue.wasted)
        if self.statistics:
            work = self.statistics.added_to(work, self.blocks)
        if not self.on_tensor_cores:
            return fetching(replace(work, flops=work.flops + flops), *fetches)
        # ldmatrix cannot transpose 32-bit elements, so each warp that needs them reads them one by one.
        readers = zip(fetches, (across, down), strict=True)
        moves = sum(n * warps for (each, n), warps in readers if not each.by_depth and each.dtype not in HALVES)
        return fetching(replace(work, tensor_flops=flops, tensor_type=epilogue.dtype, moves=moves), *fetches)

    def write(self, writer: Writer) -> None:
        tiling, epilogue, sums = self.tiling, self.epilogue, sum_type(self.epilogue.dtype)
        down, across, deep = tiling.warps
        core = self._core(tiling.rows // down, tiling.columns // across)
        shape = ", ".join(map(writer.index, (self.left.outers, self.right.outers, self.left.depth)))
        pipeline = f"{tiling.stages}, {tiling.step_bytes}, {self._unrolled}"
        if self.pieces != 1:
            fields = ", ".join([f"unsigned({writer.index(self.pieces)})", *map(writer.pointer, self.scratch)])
            pipeline, shape = f"{pipeline}, Pieces<{TYPES[sums]}>", f"{shape}, {{{fields}}}"
        arguments = f"block, {str(self.product.batch != 1).lower()}, {shape}"
        writer.source.line(f"const Matmul<{core}, {down}, {across}, {deep}, {pipeline}> matmul({arguments});")
        writer.bind(self.matrix, "matmul.matrix")
        if self.statistics:
            self.statistics.write(writer)
        operands = self._write_operand(writer, self.left, "left"), self._write_operand(writer, self.right, "right")
        width = epilogue.write(writer, self.matrix, WIDEST_ACCESS // bytes_of(sums), down=self.swapped)
        strands = f"{epilogue.strands}, 1" if self.swapped else f"1, {epilogue.strands}"
        hooks = ", ".join([*operands, "epilogue", *self._further_hooks(writer)])
        writer.source.line(f"matmul.run<{width}, {strands}>({hooks});")

    @property
    def _unrolled(self) -> int:
        """Warps that only divide the depth do little in a step, and would spend as much on the ring and the bounds."""
        steps = ceil_div(self.left.depth * bytes_of(self.product.dtype), self.tiling.step_bytes)
        is_light = self.on_tensor_cores and self.tiling.warps[2] == self.tiling.threads // WARP and self.pieces == 1
        return steps if is_light and isinstance(steps, int) and 0 < steps <= _MOST_UNROLLED else 1

    def _write_operand(self, writer: Writer, operand: Operand, name: str) -> str:
        hook = operand.write(writer, name)
        period = operand.period(self.tiling.step_bytes // bytes_of(self.product.dtype)) if self._unrolled > 1 else None
        return hook if period is None else f"periodic({hook}, {writer.index(period)})"

    def _core(self, rows: int, columns: int) -> str:
        """The C++ type of a warp with so many sums."""
        kind, dtype = "TensorCore" if self.on_tensor_cores else "PlainCore", self.epilogue.dtype
        return f"{kind}<{TYPES[dtype]}, {TYPES[sum_type(dtype)]}, {rows}, {columns}>"

    def _further_hooks(self, writer: Writer) -> list[str]:
        """Write those that the core needs, and return their names."""
        return []
