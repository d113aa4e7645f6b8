"""The tensor-core schedule: fills the load and store hooks of the template in `cuda/matmul.cuh`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx_ir import DataType

from hexopt.expr.anchors import Contraction, anchors
from hexopt.expr.facts import Facts, at_least
from hexopt.expr.index import loop_index
from hexopt.expr.scalar import HALVES
from hexopt.expr.size import Size, ceil_div
from hexopt.kernels.epilogue import write_epilogue
from hexopt.kernels.gpu import WARP, Gpu
from hexopt.kernels.operands import Operand
from hexopt.kernels.placing import Placement, placement
from hexopt.kernels.schedule import Schedule, Store, Target, Work
from hexopt.kernels.spelling import TYPES
from hexopt.kernels.writer import Writer

_STEP_BYTES = 128  # of each operand's depth in one pipeline stage; the template has the same figure


@dataclass(frozen=True)
class Tiling:
    """A block's tile of the product, the grid of warps that share it, and the depth of the copy pipeline."""

    rows: int
    columns: int
    warps_down: int
    warps_across: int
    stages: int

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.rows + self.columns) * _STEP_BYTES

    def blocks(self, product: Contraction) -> Size:
        return product.batch * ceil_div(product.rows, self.rows) * ceil_div(product.columns, self.columns)


TILINGS = (Tiling(128, 128, 2, 4, 3), Tiling(64, 64, 2, 2, 4), Tiling(32, 32, 2, 2, 4))


def find(lead: Store, others: Sequence[Store], target: Target) -> Schedule | None:
    """For stores that each use every element of one product once."""
    product = lead.anchors[0].family
    if not isinstance(product, Contraction) or not fits_tensor_cores(product, target.precision):
        return None
    alone = (store for store in (lead, *others) if all(anchor.family is product for anchor in store.anchors))
    placed = {store: place for store in alone if (place := placement(store.tensor, product))}
    is_plain = not anchors(lead.anchors[0].body)
    return Matmul(product, placed, target) if lead in placed and is_plain else None


def fits_tensor_cores(product: Contraction, precision: str) -> bool:
    return product.dtype in HALVES or (product.dtype == DataType.FLOAT and precision == "tf32")


def choose_tiling(product: Contraction, gpu: Gpu, facts: Facts) -> Tiling:
    """The largest tile that is more than half full and still gives every multiprocessor a block."""
    for tiling in TILINGS[:-1]:
        wishes = (
            at_least(gpu.shared_bytes, tiling.shared_bytes),
            at_least(tiling.blocks(product), gpu.multiprocessors),
            at_least(product.rows, tiling.rows // 2 + 1),
            at_least(product.columns, tiling.columns // 2 + 1),
        )
        if all(map(facts.decide, wishes)):
            return tiling
    return TILINGS[-1]


class Matmul(Schedule):
    headers = ("tiles", "matmul")

    def __init__(self, product: Contraction, placed: Mapping[Store, Placement], target: Target) -> None:
        self.product, self.placed = product, placed
        self.tiling = tiling = choose_tiling(product, target.gpu, target.facts)
        self.name = f"matmul_{tiling.rows}x{tiling.columns}"
        self.outputs = [store.buffer for store in placed]
        self.blocks, self.shared_bytes = tiling.blocks(product), tiling.shared_bytes
        self.threads = tiling.warps_down * tiling.warps_across * WARP

    def work(self) -> Work:
        product, tiling = self.product, self.tiling
        matrix, row, column, k = (loop_index("i", extent) for extent in (*product.shape, product.depth))
        steps = self.blocks * product.depth
        evaluations = [
            (product.left(matrix, row, k), steps * tiling.rows),
            (product.right(matrix, k, column), steps * tiling.columns),
            *((store.sample, store.tensor.length) for store in self.placed),
        ]
        flops = 2 * steps * tiling.rows * tiling.columns
        return Work(evaluations, given=[product], tensor_flops=flops, tensor_type=product.dtype)

    def write(self, writer: Writer) -> None:
        product, tiling = self.product, self.tiling
        shape = ", ".join(writer.index(extent) for extent in (product.rows, product.columns, product.depth))
        writer.source.line(
            f"const Matmul<{TYPES[product.dtype]}, {tiling.rows}, {tiling.columns}, "
            f"{tiling.warps_down}, {tiling.warps_across}, {tiling.stages}> matmul(block, {shape});"
        )
        writer.bind(matrix := loop_index("matrix", product.batch), "matmul.matrix")
        dtype, depth, facts = product.dtype, product.depth, writer.facts
        left = Operand(dtype, product.rows, depth, lambda row, k: product.left(matrix, row, k), facts)
        right = Operand(dtype, product.columns, depth, lambda column, k: product.right(matrix, k, column), facts)
        operands = f"{left.write(writer, 'left')}, {right.write(writer, 'right')}"
        width = write_epilogue(writer, self.placed, product, matrix)
        writer.source.line(f"matmul.run<{width}>({operands}, epilogue);")
