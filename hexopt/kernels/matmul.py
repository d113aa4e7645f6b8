"""The tensor-core schedule: fills the load and store hooks of the template in `cuda/matmul.cuh`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from onnx_ir import DataType

from hexopt.expr.anchors import Contraction, anchors
from hexopt.expr.facts import Facts, at_least, divisible
from hexopt.expr.index import flatten, loop_index
from hexopt.expr.scalar import HALVES, Load, Scalar
from hexopt.expr.size import Size, Variable, ceil_div
from hexopt.kernels.access import vector_start, walks_memory
from hexopt.kernels.gpu import WARP, WIDEST_ACCESS, Gpu
from hexopt.kernels.placing import Placement, placement
from hexopt.kernels.schedule import Schedule, Store, Target, Work
from hexopt.kernels.spelling import TYPES
from hexopt.kernels.writer import Writer

_STEP_BYTES = 128  # of each operand's depth in one pipeline stage; the template has the same figure
_RESULTS_AT_ONCE = 4  # floats in a full-width read of the staged results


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
    headers = ("matmul",)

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
        left = _operand(writer, "left", product, product.rows, lambda row, k: product.left(matrix, row, k))
        right = _operand(writer, "right", product, product.columns, lambda column, k: product.right(matrix, k, column))
        width = _epilogue(writer, self.placed, product, matrix)
        writer.source.line(f"matmul.run<{width}>({left}, {right}, epilogue);")


def _operand(writer: Writer, name: str, product: Contraction, extent: Size, at: Callable[[Size, Size], Scalar]) -> str:
    """Write the hook that fetches an operand, which `at` gives by outer index and depth. Returns its description."""
    outer, k = loop_index("outer", extent), loop_index("k", product.depth)
    by_depth = not walks_memory(at(outer, k), outer)
    major = "Major::depth" if by_depth else "Major::outer"
    width = WIDEST_ACCESS * 8 // product.dtype.bitwidth
    line, run = (outer, product.depth) if by_depth else (k, extent)
    if writer.facts.decide(divisible(run, width)):
        chunk, lane = loop_index("chunk", run // width), Variable("lane", width)
        element = at(line, chunk * width + lane) if by_depth else at(chunk * width + lane, line)
        if (
            isinstance(element, Load)
            and element.buffer.dtype == product.dtype
            and (start := vector_start(element.offset, lane, writer.facts)) is not None
        ):
            with writer.source.block(f"const auto {name} = [&](Index line, Index chunk)", end="};"):
                writer.bind(line, "line")
                writer.bind(chunk, "chunk")
                writer.source.line(f"return {writer.address(element.buffer, start)};")
            return f"copied<{major}>({name})"
    with writer.source.block(f"const auto {name} = [&](Index outer, Index k)", end="};"):
        writer.bind(outer, "outer")
        writer.bind(k, "k")
        writer.source.line(f"return {writer.value(at(outer, k))};")
    return f"computed<{major}>({name})"


def _epilogue(writer: Writer, placed: Mapping[Store, Placement], product: Contraction, matrix: Size) -> int:
    """Write the hook that turns neighbouring sums into elements of the output. Returns how many it takes at once."""
    width = _RESULTS_AT_ONCE if writer.facts.decide(divisible(product.columns, _RESULTS_AT_ONCE)) else 1
    row, chunk, lane = (
        loop_index("row", product.rows),
        loop_index("chunk", product.columns // width),
        writer.lane(width),
    )
    places = {store: place((matrix, row, chunk * width + lane)) for store, place in placed.items()}
    elements = [(s.buffer, flatten(index, s.tensor.shape), s.tensor.at(index)) for s, index in places.items()]
    header = f"const auto epilogue = [&](Index row, Index chunk, const Vector<float, {width}>& sums)"
    with writer.source.block(header, end="};"):
        writer.bind(row, "row")
        writer.bind(chunk, "chunk")
        for dot in anchors(*(value for _, _, value in elements)):
            if dot.family is product:
                writer.source.remember(dot, "sums[lane]" if width > 1 else "sums[0]")
        writer.store(lane, *elements)
    return width
