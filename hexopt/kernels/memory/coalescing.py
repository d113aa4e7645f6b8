"""For the cost model: how much of the sectors that a warp touches goes unused, because its threads lie apart."""

from collections.abc import Iterable, Sequence

from hexopt.expr.scalar import Buffer, Load, Scalar, walk
from hexopt.expr.size import Size, variables
from hexopt.kernels.gpu import SECTOR
from hexopt.kernels.memory.access import bytes_of, slope


def unused_bytes(element: Scalar, directions: Sequence[Size], *, loops: bool = True) -> int:
    """For one evaluation, if a warp runs along whichever of these variables suits each load best."""
    loads = (part for part in walk(element, loops=loops) if isinstance(part, Load))
    return sum(min(_gap(load.buffer, load.offset, along) for along in directions) for load in loads)


def unused_in_stores(stores: Iterable[tuple[Buffer, Size, Scalar]], along: Size) -> int:
    """For storing each value at its offset, with what it loads outside its anchors."""
    return sum(_gap(buffer, at, along) + unused_bytes(value, [along], loops=False) for buffer, at, value in stores)


def _gap(buffer: Buffer, offset: Size, along: Size) -> int:
    if along not in variables(offset) or (step := slope(offset, along)) in (None, 0):
        return 0
    size = bytes_of(buffer.dtype)
    return (min(abs(step) * size, SECTOR) if isinstance(step, int) else SECTOR) - size
