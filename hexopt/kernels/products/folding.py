"""One thread's share of a reduction that a product's kernel computes on the side, as for a norm of its rows."""

from hexopt.expr.anchors import Reduce
from hexopt.expr.facts import divisible
from hexopt.expr.index import loop_index
from hexopt.kernels.gpu import WIDEST_ACCESS
from hexopt.kernels.writing.spelling import operation
from hexopt.kernels.writing.writer import Writer


def fold_share(writer: Writer, reduction: Reduce, element_bytes: int, member: str, team: str, pragma: str = "") -> str:
    """The members of a team take turns at the widest chunks. Returns the name of this one's partial result."""
    extent, width = reduction.family.extent, WIDEST_ACCESS // element_bytes
    width = width if writer.facts.decide(divisible(extent, width)) else 1
    partial, chunk, lane = writer.accumulator(reduction), loop_index("chunk", extent // width), writer.lane(width)
    loop = f"for (Index chunk = {member}; chunk < {writer.index(extent // width)}; chunk += {team})"
    with writer.source.block(f'_Pragma("{pragma}") {loop}' if pragma else loop):
        writer.bind(chunk, "chunk")
        with writer.each(lane):
            term = writer.value(reduction.element(chunk * width + lane))
            writer.source.line(f"{partial} = {operation(reduction.family.combine, reduction.dtype, [partial, term])};")
    return partial
