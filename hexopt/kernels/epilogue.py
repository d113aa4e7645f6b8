"""What becomes of a product's sums: the hook that turns them into elements of the outputs."""

from collections.abc import Mapping

from hexopt.expr.anchors import Contraction, anchors
from hexopt.expr.facts import divisible
from hexopt.expr.index import flatten, loop_index
from hexopt.expr.size import Size
from hexopt.kernels.placing import Placement
from hexopt.kernels.schedule import Store
from hexopt.kernels.writer import Writer

_RESULTS_AT_ONCE = 4  # floats in a full-width read of the staged results


def write_epilogue(writer: Writer, placed: Mapping[Store, Placement], product: Contraction, matrix: Size) -> int:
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
