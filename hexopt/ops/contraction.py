"""Matrix products."""

from hexopt.expr.anchors import Contraction
from hexopt.expr.facts import ShapeError, equal
from hexopt.expr.index import count, unflatten
from hexopt.ops.halves import in_halves
from hexopt.ops.levels import sums_of
from hexopt.ops.movement import transpose
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, Unsupported, broadcast_shapes, pointwise


@operator("MatMul")
@in_halves
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if not a.rank or not b.rank:
        raise ShapeError("MatMul cannot take a scalar")
    left = a if a.rank > 1 else a.reshape((1, *a.shape))
    right = b if b.rank > 1 else b.reshape((*b.shape, 1))
    a.facts.require(equal(left.shape[-1], right.shape[-2]), "shapes {} and {} cannot be multiplied", a.shape, b.shape)
    batch = broadcast_shapes(a.facts, left.shape[:-2], right.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.rank > 1 else ()))
    product = _contraction(left.broadcast_to((*batch, *left.shape[-2:])), right)
    return a.like(product.shape, sums_of(product, a.facts)).reshape(shape)


def _contraction(left: Tensor, right: Tensor) -> Contraction:
    depth, columns = right.shape[-2:]
    # Matrices that share one right operand are the rows of a single, taller product.
    batch = () if count(right.shape[:-2]) == 1 else left.shape[:-2]
    rows = left.shape[len(batch) : -1]
    right = right.broadcast_to((*batch, depth, columns)) if batch else right.reshape((depth, columns))
    return Contraction(
        left.dtype,
        count(batch),
        count(rows),
        columns,
        depth,
        left=lambda matrix, row, k: left.at((*unflatten(matrix, batch), *unflatten(row, rows), k)),
        right=lambda matrix, k, column: right.at((*unflatten(matrix, batch), k, column)),
    )


@operator("Gemm")
@in_halves
def gemm(a: Tensor, b: Tensor, c: Tensor | None, *, alpha: float, beta: float, transA: int, transB: int) -> Tensor:
    if not a.rank == b.rank == 2:
        raise ShapeError("Gemm takes two matrices")
    if a.dtype.is_integer() and not all(factor.is_integer() and abs(factor) < 2**31 for factor in (alpha, beta)):
        raise Unsupported("Gemm of integers, with factors that are not")
    product = matmul(transpose(a, perm=None) if transA else a, transpose(b, perm=None) if transB else b)
    if alpha != 1:
        product = pointwise(lambda value: value * alpha, product)
    if c is None or beta == 0:
        return product
    return pointwise(
        lambda value, bias: value + (bias if beta == 1 else bias * beta), product, c.broadcast_to(product.shape)
    )
