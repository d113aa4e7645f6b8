"""Which schedule computes a matrix product."""

from collections.abc import Sequence

from hexopt.expr.facts import at_least
from hexopt.expr.scalar import HALVES
from hexopt.kernels.epilogue import epilogue_of
from hexopt.kernels.gemv import MOST_ROWS, Gemv
from hexopt.kernels.matmul import Matmul
from hexopt.kernels.schedule import Schedule, Store, Target


def find(lead: Store, others: Sequence[Store], target: Target) -> Schedule | None:
    """For stores that each use every sum of a product, or of some ranges of its columns, once."""
    if (epilogue := epilogue_of(lead, others)) is None:
        return None
    if epilogue.dtype not in HALVES and epilogue.dtype.bitwidth < 32:
        return None
    if target.facts.decide(at_least(MOST_ROWS, epilogue.rows)):
        return Gemv(epilogue, target, swapped=False)
    if epilogue.strands == 1 and target.facts.decide(at_least(MOST_ROWS, epilogue.columns)):
        return Gemv(epilogue, target, swapped=True)
    return Matmul(epilogue, target)
