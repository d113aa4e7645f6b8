"""The sm_90a schedule of 16-bit products: fills the hooks of the template in `cuda/warpgroups.cuh`."""

from collections.abc import Iterator, Sequence

from hexopt.expr.scalar import HALVES
from hexopt.expr.size import ceil_div, minimum
from hexopt.kernels.gpu import WIDEST_ACCESS
from hexopt.kernels.products.boxes import STAGE_DEPTH, Boxes, boxes_of
from hexopt.kernels.products.matmul import Matmul
from hexopt.kernels.products.operands import fetching
from hexopt.kernels.schedule import Schedule, Target, Work
from hexopt.kernels.writing.spelling import TYPES
from hexopt.kernels.writing.writer import Writer

_ROWS = 128
_COLUMNS = (256, 128)
NAMES = tuple(f"wgmma_{_ROWS}x{columns}" for columns in _COLUMNS)
# The template's plan of shared memory.
_ELEMENT_BYTES, _SUM_BYTES = 2, 4
_PIECES_BYTES = _ROWS * 64 * _SUM_BYTES
_BARRIER_BYTES = 16  # for each stage


def offers(usual: Schedule, target: Target) -> Iterator[Schedule]:
    """In place of a tiled product whose operands are both plain enough for tensor maps."""
    if not target.gpu.has_wgmma or not isinstance(usual, Matmul) or usual.epilogue.dtype not in HALVES:
        return
    if usual.statistics or (usual.swapped and usual.epilogue.strands > 1):
        return
    if left := boxes_of(usual.left, usual.matrix, _ROWS, target.facts):
        for columns in _COLUMNS:
            if right := boxes_of(usual.right, usual.matrix, columns, target.facts):
                yield WarpgroupMatmul(usual, left, right, target)


class WarpgroupMatmul(Schedule):
    headers: Sequence[str] = ("tiles", "wgmma", "warpgroups")
    threads = 384
    is_solitary = True  # its blocks share out the tiles by the size of the grid

    def __init__(self, usual: Matmul, left: Boxes, right: Boxes, target: Target) -> None:
        self._epilogue, self._swapped, self._matrix = usual.epilogue, usual.swapped, usual.matrix
        self._left, self._right = left, right
        self.name, self.outputs = f"wgmma_{left.tile}x{right.tile}", usual.outputs
        down, across = (ceil_div(each.operand.outers, each.tile) for each in (left, right))
        self._tiles = usual.epilogue.batch * down * across
        self.blocks = minimum(self._tiles, target.gpu.multiprocessors)
        stage_bytes = (left.tile + right.tile) * STAGE_DEPTH * _ELEMENT_BYTES + _BARRIER_BYTES
        self._stages = (target.gpu.shared_bytes - _PIECES_BYTES) // stage_bytes
        self.shared_bytes = self._stages * stage_bytes + _PIECES_BYTES

    def work(self) -> Work:
        epilogue, left, right = self._epilogue, self._left, self._right
        steps = self._tiles * epilogue.depth
        flops = 2 * steps * left.tile * right.tile
        work = Work(
            epilogue.evaluations,
            epilogue.families,
            tensor_flops=flops,
            tensor_type=epilogue.dtype,
            wasted=epilogue.wasted,
        )
        return fetching(work, *((each.operand, steps * each.tile) for each in (left, right)))

    def write(self, writer: Writer) -> None:
        epilogue, left, right, source = self._epilogue, self._left, self._right, writer.source
        shape = epilogue.batch, left.operand.outers, right.operand.outers, epilogue.depth
        template = f"WarpgroupMatmul<{TYPES[epilogue.dtype]}, {left.slabs}, {right.slabs}, {self._stages}>"
        source.line(f"const {template} matmul{{{', '.join(map(writer.index, shape))}}};")
        left.write(writer, "left")
        right.write(writer, "right")
        with source.block("const auto with_epilogue = [&](Index matrix, const auto& use)", sealed=True, end="};"):
            writer.bind(self._matrix, "matrix")
            width = epilogue.write(writer, self._matrix, WIDEST_ACCESS // _SUM_BYTES, down=self._swapped)
            source.line("use(epilogue);")
        source.line(f"matmul.run<{width}, {epilogue.strands}>(left, right, with_epilogue);")
