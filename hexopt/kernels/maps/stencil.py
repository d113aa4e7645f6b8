"""A map whose elements each read a few neighbours along a row: a pool, a resize, a strided slice.

A loop over lanes would read those one by one. Written out lane by lane, the loads that they share are one expression,
and the rest bundle into vectors.
"""

from collections.abc import Sequence

from hexopt.expr.facts import divisible
from hexopt.expr.index import count, flatten, loop_index, unflatten
from hexopt.expr.scalar import DATA, Load, walk
from hexopt.expr.size import Variable, variables
from hexopt.kernels.memory.access import is_contiguous, strides
from hexopt.kernels.schedule import Store
from hexopt.kernels.writing import bundling
from hexopt.kernels.writing.writer import Writer

_LONGEST_STEP = 4  # between what neighbouring elements read


def suits(stores: Sequence[Store], width: int) -> bool:
    tensor = stores[0].tensor
    if width == 1 or not tensor.shape or any(store.tensor.shape != tensor.shape for store in stores):
        return False
    if divisible(tensor.shape[-1], width).truth is False:
        return False
    *row, chunk = (loop_index("i", extent) for extent in (*tensor.shape[:-1], tensor.shape[-1] // width))
    lane = Variable("lane", width)
    elements = [store.tensor.at((*row, chunk * width + lane)) for store in stores]

    def is_nearby(load: Load) -> bool:
        steps = [step for part, step in strides(load.offset).items() if any(lane in atom.variables for atom in part)]
        return any(step in range(1, _LONGEST_STEP + 1) for step in steps) and DATA not in variables(load.offset)

    loads = {(part.buffer, part.offset) for part in walk(*elements) if isinstance(part, Load) and is_nearby(part)}
    # Runs that do not overlap are what a loop over lanes does well.
    is_plain = all(is_contiguous(offset, lane) and (buffer, offset + 1) not in loads for buffer, offset in loads)
    return not is_plain and bool(tensor.facts.decide(divisible(tensor.shape[-1], width)))


def write(writer: Writer, stores: Sequence[Store], width: int) -> None:
    """The `width` elements of each store that fall to `thread`."""
    shape = stores[0].tensor.shape
    grid = (*shape[:-1], shape[-1] // width)
    writer.bind(vector := loop_index("vector", count(grid)), "thread")
    *row, chunk = corner = [loop_index("position", extent) for extent in grid]
    for variable, position in zip(corner, unflatten(vector, grid), strict=True):
        if isinstance(variable, Variable):
            writer.bind(variable, writer.source.define("Index", "position", writer.index(position)))
    indices = [(*row, chunk * width + lane) for lane in range(width)]
    bundling.store(writer, {(s.buffer, flatten(index, shape)): s.tensor.at(index) for s in stores for index in indices})
