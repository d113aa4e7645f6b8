"""Which schedule computes a matrix product."""

from collections.abc import Sequence

from hexopt.expr.anchors import Contraction, Family, Reduce, anchors
from hexopt.expr.facts import at_least
from hexopt.expr.scalar import HALVES
from hexopt.kernels.maps.map import Map
from hexopt.kernels.memory.access import bytes_of
from hexopt.kernels.products.byte_matmul import ByteMatmul
from hexopt.kernels.products.deep_gemv import in_pieces
from hexopt.kernels.products.epilogue import GRANULE, Epilogue, epilogue_of
from hexopt.kernels.products.gemv import MOST_ROWS, Gemv
from hexopt.kernels.products.matmul import Matmul
from hexopt.kernels.schedule import Schedule, Store, Target
from hexopt.ops.levels import levels_of

_TINY_PRODUCT = 512  # multiply-adds, which cannot keep even the smallest block busy
_SHALLOW = 32  # a depth that leaves a block's threads nothing to split
_BYTES_WORTH_A_LAUNCH = 1 << 20  # that one block reads, which takes it several times as long


def find(lead: Store, others: Sequence[Store], target: Target) -> Schedule | Family | None:
    """For stores that each use every sum of a product, or of some ranges of its columns, once.

    A family is one to keep in memory first.
    """
    if parameter := _parameter_of_bytes(lead):
        return parameter
    if (epilogue := epilogue_of(lead, others)) is None:
        return None
    if epilogue.dtype not in HALVES and epilogue.dtype.bitwidth < 32:
        return None
    if _are_many_and_tiny(epilogue, target) and not anchors(*(dot.body for dot in lead.anchors)):
        return Map([lead])
    decide = target.facts.decide
    if levels_of(epilogue.product(GRANULE)):
        return ByteMatmul(epilogue, target)
    if decide(at_least(MOST_ROWS, epilogue.rows)):
        schedule = Gemv(epilogue, target, swapped=False)
    elif _has_few_long_columns(epilogue, target):
        schedule = Gemv(epilogue, target, swapped=True)
    else:
        return Matmul(epilogue, target)
    is_long = at_least(schedule.lines * epilogue.depth * bytes_of(schedule.left.dtype), _BYTES_WORTH_A_LAUNCH)
    is_few = at_least(target.gpu.multiprocessors // 4, schedule.blocks)
    is_whole = all(store.tensor.length == lead.tensor.length for store in epilogue.stores)
    if is_whole and target.facts.decide_all((is_long, is_few)):
        return in_pieces(epilogue.families, epilogue.stores, target.facts)
    return schedule


def _parameter_of_bytes(store: Store) -> Family | None:
    """A reduction in a scale or a zero point, as dynamic quantization has. It is far smaller than the sums."""
    for product in (anchor.family for anchor in store.anchors):
        if isinstance(product, Contraction) and (levels := levels_of(product)):
            for anchor in anchors(store.sample, *(each.any_zero for each in levels)):
                if isinstance(anchor, Reduce) and all(
                    inner.family is not product for inner in anchors(anchor, nested=True)
                ):
                    return anchor.family
    return None


def _has_few_long_columns(epilogue: Epilogue, target: Target) -> bool:
    conditions = at_least(MOST_ROWS, epilogue.columns), at_least(epilogue.depth, _SHALLOW + 1)
    return epilogue.strands == 1 and target.facts.decide_all(conditions)


def _are_many_and_tiny(epilogue: Epilogue, target: Target) -> bool:
    """Such as a batch of rotations, which plain loops serve best."""
    conditions = (
        at_least(epilogue.batch, target.gpu.multiprocessors),
        at_least(_TINY_PRODUCT, epilogue.rows * epilogue.columns * epilogue.depth),
    )
    return target.facts.decide_all(conditions)
