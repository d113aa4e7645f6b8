"""The map schedule: each thread computes a few neighbouring elements on its own.

It can store any tensor, since a reduction or a product becomes a plain loop. That makes it the fallback too.
"""

from collections.abc import Sequence

from hexopt.expr.index import loop_index
from hexopt.expr.scalar import Reduce, walk
from hexopt.expr.size import ceil_div
from hexopt.kernels.access import widest_vector
from hexopt.kernels.kernel import Kernel
from hexopt.kernels.writer import Writer
from hexopt.ops import Tensor

_THREADS = 256


def schedule(output: Tensor, operators: Sequence[str]) -> Kernel:
    sample = output.flat(loop_index("i", output.length))
    width = 1 if any(isinstance(part, Reduce) for part in walk(sample)) else widest_vector(output, sample)
    vectors, leftover = output.length // width, output.length % width
    writer = Writer(output)
    source = writer.source
    source.line(f"const Index thread = Index(blockIdx.x) * {_THREADS} + threadIdx.x;")
    if vectors != 0:
        with source.block(f"if (thread < {writer.index(vectors)})"):
            vector, lane = loop_index("vector", vectors), writer.lane(width)
            writer.bind(vector, "thread")
            writer.store(vector * width + lane, lane, output.flat(vector * width + lane))
    if leftover != 0:
        source.line("// The elements that fill no whole vector take one thread each.")
        source.line(f"const Index last = thread + {writer.index(vectors * (width - 1))};")
        with source.block(f"if (thread >= {writer.index(vectors)} && last < {writer.index(output.length)})"):
            writer.bind(offset := loop_index("last", output.length), "last")
            writer.store(offset, 0, output.flat(offset))
    return writer.finish("map", operators, ceil_div(vectors + leftover, _THREADS), _THREADS)
