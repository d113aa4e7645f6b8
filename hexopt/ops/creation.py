"""Operators that make values out of sizes and attributes."""

import onnx_ir as ir
from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.facts import Facts, ShapeError, at_least
from hexopt.expr.index import Index
from hexopt.expr.scalar import Scalar, from_size
from hexopt.expr.size import ceil_div, maximum
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor


@operator("Constant")
def constant(*, value: ir.TensorProtocol, facts: Facts) -> Tensor:
    return Tensor.written(facts, value)


@operator("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: ir.TensorProtocol | None) -> Tensor:
    dtype = DataType.FLOAT if value is None else value.dtype
    number = 0.0 if value is None else Tensor.written(shape.facts, value).numbers()[0]
    for extent in shape.sizes():
        shape.facts.require(at_least(extent, 0), "{} is not a shape", shape.sizes())
    return Tensor(shape.facts, dtype, shape.sizes(), lambda index: scalar.constant(number, dtype))


@operator("Shape")
def shape(x: Tensor, *, start: int | None, end: int | None) -> Tensor:
    extents = x.shape[start:end]
    return Tensor.literal(x.facts, DataType.INT64, (len(extents),), extents)


@operator("Size")
def size(x: Tensor) -> Tensor:
    return Tensor.literal(x.facts, DataType.INT64, (), [x.length])


@operator("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    if not start.length == limit.length == delta.length == 1 or delta.ints() == (0,):
        raise ShapeError("Range needs three scalars and a step that is not 0")
    (first,), (stop,), (step,) = start.sizes(), limit.sizes(), delta.ints()
    length = maximum(ceil_div((stop - first) * (1 if step > 0 else -1), abs(step)), 0)
    return start.like([length], lambda index: scalar.cast(from_size(first) + from_size(index[0]) * step, start.dtype))


@operator("Trilu")
def trilu(x: Tensor, k: Tensor | None, *, upper: int) -> Tensor:
    x.axis(-2)

    def element(index: Index) -> Scalar:
        diagonal, limit = from_size(index[-1] - index[-2]), 0 if k is None else k.flat(0)
        return scalar.select(diagonal >= limit if upper else diagonal <= limit, x.at(index), 0)

    return x.like(x.shape, element)
