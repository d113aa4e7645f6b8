"""Which inputs a kernel starts to bring into L2 while it still waits for the kernel before it."""

from collections.abc import Iterator

from hexopt.expr.anchors import Contraction
from hexopt.expr.index import loop_index
from hexopt.expr.scalar import DATA, Buffer, Load, walk
from hexopt.kernels.schedule import Work
from hexopt.ops.results import Result

_FEWEST_BYTES = 64 << 10  # less arrives with the first loads anyway
_MOST_BYTES = 12 << 20  # more might push out of L2 what the predecessor works on


def weights_in(work: Work) -> Iterator[Buffer]:
    """The buffers of a fixed size that are mostly read as a product's right operand."""
    for product in work.given:
        if not isinstance(product, Contraction) or not isinstance(elements := product.depth * product.columns, int):
            continue
        element = product.right(*(loop_index("i", size) for size in (product.batch, product.depth, product.columns)))
        for part in walk(element, loops=False):
            if isinstance(part, Load) and DATA not in part.variables and _is_worth_it(part.buffer, elements):
                yield part.buffer


def _is_worth_it(buffer: Buffer, elements_read: int) -> bool:
    if isinstance(buffer, Result) or not isinstance(buffer.length, int) or buffer.length > 2 * elements_read:
        return False
    return _FEWEST_BYTES <= buffer.length * buffer.dtype.itemsize <= _MOST_BYTES
