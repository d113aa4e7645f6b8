"""A very deep `gemv` with few sums, as a batch of shallower ones and a launch that adds their results."""

from collections.abc import Callable, Sequence

from hexopt.expr.anchors import Contraction, Reduction
from hexopt.expr.facts import Facts, divisible
from hexopt.expr.index import Index
from hexopt.expr.rewriting import replacing
from hexopt.expr.scalar import Scalar, computed_as, is_below, select
from hexopt.expr.size import Size, ceil_div, minimum
from hexopt.kernels.maps.map import Map
from hexopt.kernels.schedule import Store
from hexopt.ops import Tensor
from hexopt.ops.results import kept

_PIECES = 16
_ALIGNMENT = 16  # elements, so that each piece starts on a chunk of any type


def in_pieces(products: Sequence[Contraction], stores: Sequence[Store], facts: Facts) -> Map:
    """The last launch, for stores of one length. Scheduling finds the one before it by what this one loads."""
    for product in dict.fromkeys(products):
        pieces = _pieces(product, facts)
        partial = kept(Tensor(facts, computed_as(product.dtype), pieces.shape, pieces.at))

        def term(index: Index, piece: Size, partial: Tensor = partial) -> Scalar:
            matrix, row, column = index
            return partial.at((matrix * _PIECES + piece, row, column))

        rewrite = replacing(product, Reduction(partial.dtype, "add", product.shape, _PIECES, term).at)
        stores = [Store(store.buffer, store.tensor.mapped(rewrite)) for store in stores]
    return Map(stores)


def _pieces(product: Contraction, facts: Facts) -> Contraction:
    """Each matrix becomes `_PIECES` matrices. Past the end of the depth both operands are 0."""
    depth, length = product.depth, ceil_div(product.depth, _PIECES * _ALIGNMENT) * _ALIGNMENT
    unit = next((n for n in (_ALIGNMENT, _ALIGNMENT // 2) if facts.decide(divisible(depth, n))), 1)

    def padded(matrix: Size, k: Size, operand: Callable[[Size, Size], Scalar]) -> Scalar:
        # Counted in whole chunks where that is possible, so that they can still be copied.
        number, units = matrix % _PIECES * (length // unit) + k // unit, depth // unit
        return select(
            is_below(number, units), operand(matrix // _PIECES, minimum(number, units - 1) * unit + k % unit), 0
        )

    return Contraction(
        product.dtype,
        product.batch * _PIECES,
        product.rows,
        product.columns,
        length,
        left=lambda matrix, row, k: padded(matrix, k, lambda whole, at: product.left(whole, row, at)),
        right=lambda matrix, k, column: padded(matrix, k, lambda whole, at: product.right(whole, at, column)),
    )
