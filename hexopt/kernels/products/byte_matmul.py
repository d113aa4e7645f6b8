"""The tiled schedule for an integer product of bytes less their zero points. It fills the hooks of `cuda/integers.cuh`.

The tensor cores multiply the bytes as they are stored. The zero points come in afterwards, by

    sum((a - za) * (b - zb)) = sum(a * b) - zb * sum(a) - za * (sum(b) - depth * zb)

which holds modulo 2^32, so only the result has to fit. Padding is the zero point, so it needs no case of its own.
"""

from dataclasses import replace

from onnx_ir import DataType

from hexopt.expr.anchors import Contraction
from hexopt.expr.index import loop_index
from hexopt.expr.scalar import Scalar, cast, is_constant
from hexopt.kernels.products.epilogue import Epilogue
from hexopt.kernels.products.matmul import Matmul
from hexopt.kernels.products.operands import Operand, fetching
from hexopt.kernels.products.tilings import Tiling
from hexopt.kernels.schedule import Target, Work
from hexopt.kernels.writing.spelling import TYPES
from hexopt.kernels.writing.writer import Writer
from hexopt.ops.levels import levels_of

_SHORT_STEP = 64  # bytes
_FEW_STEPS = 4  # of which half of one is worth saving
_BYTES_IN_A_WORD = 4  # that one instruction adds up


class ByteMatmul(Matmul):
    headers = (*Matmul.headers, "integers")
    kind = "int8_matmul"

    def __init__(self, epilogue: Epilogue, target: Target, tiling: Tiling | None = None) -> None:
        super().__init__(epilogue, target, tiling)
        self._row, self._column = loop_index("row", self.left.outers), loop_index("column", self.right.outers)
        left, right = self._levels
        self._zeros = left.zero(self.matrix, self._row), right.zero(self.matrix, self._column)

    def _as_stored(self, product: Contraction) -> tuple[Contraction, Contraction]:
        levels = levels_of(product)
        assert levels is not None
        self._levels = left, right = levels
        both = replace(product, left=left.level, right=lambda matrix, k, column: right.level(matrix, column, k))
        return replace(both, dtype=left.dtype), replace(both, dtype=right.dtype)

    def _adjusted(self, tiling: Tiling) -> Tiling:
        """A stage holds 128 steps of the depth, which is twice what many a convolution has."""
        depth = self.product.depth
        if (
            not isinstance(depth, int)
            or tiling.step_bytes > 2 * _SHORT_STEP
            or tiling.warps[2] > 2
            or depth > _FEW_STEPS * tiling.step_bytes
        ):
            return tiling
        return replace(tiling, step_bytes=_SHORT_STEP) if -depth % tiling.step_bytes >= _SHORT_STEP else tiling

    @property
    def _summed(self) -> tuple[bool, bool]:
        """Whether the sums of each operand's lines are needed, for the other's zero point."""
        left, right = (not is_constant(zero, 0) for zero in self._zeros)
        return right, left

    def work(self) -> Work:
        tiling, epilogue, steps = self.tiling, self.epilogue, self.steps
        (down, across, deep), (of_rows, of_columns) = tiling.warps, self._summed
        sums = self.blocks * tiling.rows * tiling.columns * deep
        added = steps * (of_rows * tiling.rows * across + of_columns * tiling.columns * down) // _BYTES_IN_A_WORD
        work = Work(
            [*epilogue.evaluations, *((zero, sums) for zero in self._zeros)],
            epilogue.families,
            flops=2 * (added + sums * (of_rows + of_columns)),
            tensor_flops=2 * steps * tiling.rows * tiling.columns,
            tensor_type=self.left.dtype,
            exchanged=self.exchanged,
            wasted=epilogue.wasted,
        )
        return fetching(work, (self.left, steps * tiling.rows), (self.right, steps * tiling.columns))

    def _core(self, rows: int, columns: int) -> str:
        def side(operand: Operand, name: str, lines: int, is_summed: bool) -> str:
            return f"ByteSide<{TYPES[operand.dtype]}, Side::{name}, {operand.major}, {lines}, {str(is_summed).lower()}>"

        sides = map(side, (self.left, self.right), ("left", "right"), (rows, columns), self._summed)
        return f"IntegerCore<{', '.join(sides)}, {rows}, {columns}>"

    def _further_hooks(self, writer: Writer) -> list[str]:
        if not any(self._summed):
            return []
        names = ("sum", "row_sum", "column_sum", "depth")
        parameters = ", ".join(f"Uint32 {name}" for name in names)
        header = f"const auto zero_points = [&](Index row, Index column, {parameters})"
        with writer.source.block(header, sealed=True, end="};"):
            writer.bind(self._row, "row")
            writer.bind(self._column, "column")
            total = self._corrected(*(writer.named(name, DataType.UINT32) for name in names))
            writer.source.line(f"return {writer.value(total)};")
        return ["zero_points"]

    def _corrected(self, total: Scalar, row_sum: Scalar, column_sum: Scalar, depth: Scalar) -> Scalar:
        (left, right), (of_rows, of_columns) = (cast(zero, DataType.UINT32) for zero in self._zeros), self._summed
        if of_rows:
            total, column_sum = total - right * row_sum, column_sum - depth * right
        return total - left * column_sum if of_columns else total
