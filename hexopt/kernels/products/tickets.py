"""The counters by which the blocks that share a tile find out which of them is the last.

They start at 0, and the last block leaves each at 0 again. So one clearing, early in a run, serves all its launches.
"""

from collections.abc import Sequence

from onnx_ir import DataType

from hexopt.expr.facts import Facts
from hexopt.expr.scalar import Buffer, constant
from hexopt.kernels.gpu import Gpu
from hexopt.kernels.grid import Grid
from hexopt.kernels.maps.map import THREADS, Map
from hexopt.kernels.schedule import Store
from hexopt.ops import Tensor
from hexopt.ops.results import result_of

CLEARING = "clear_tickets"  # the name of a launch that does nothing else


class Tickets(Buffer):
    """One for each tile of a product. It is split only if each tile can have two multiprocessors."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__("tickets", DataType.UINT32, gpu.multiprocessors // 2)


def clearing(tickets: Sequence[Tickets], beside: Grid | None, facts: Facts) -> Grid:
    """A launch whose last outputs are zeros, as many as these tickets. It also does all that `beside` does."""
    zeros = [Tensor(facts, each.dtype, (each.length,), lambda _: constant(0, DataType.UINT32)) for each in tickets]
    part = Map([Store(result_of(tensor), tensor) for tensor in zeros], beside.threads if beside else THREADS)
    return Grid([*beside.parts, part], beside.name) if beside else Grid([part], CLEARING)
