"""Operators that make values out of sizes and attributes."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.facts import Facts, ShapeError, at_least, equal
from hexopt.expr.index import Index
from hexopt.expr.scalar import Scalar, from_size
from hexopt.expr.size import Size, ceil_div, maximum
from hexopt.ops.registry import counter, operator
from hexopt.ops.tensor import Ambiguous, Tensor, counted, replaced


@operator("Constant")
def constant(
    *,
    value: ir.TensorProtocol | None,
    value_float: float | None,
    value_floats: Sequence[float] | None,
    value_int: int | None,
    value_ints: Sequence[int] | None,
    facts: Facts,
) -> Tensor:
    plain = [(value_float, np.float32), (value_floats, np.float32), (value_int, np.int64), (value_ints, np.int64)]
    if value is None:
        value = next((ir.tensor(np.array(given, dtype)) for given, dtype in plain if given is not None), None)
    if value is None:
        raise ShapeError("a Constant has no value")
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


@operator("Range", settings=(0, 1, 2))
def range_(start: Tensor, limit: Tensor, delta: Tensor, count: Tensor | None) -> Tensor:
    _require_scalars(start, limit, delta)
    length: Size
    if count is not None:
        length = counted(count)
    elif (step := delta.numbers()[0]) == 0:
        raise ShapeError("the step of a Range is 0")
    elif start.dtype.is_integer():
        (first,), (stop,) = start.sizes(), limit.sizes()
        length = maximum(ceil_div((stop - first) * (1 if step > 0 else -1), abs(int(step))), 0)
    else:
        length = _steps(start.numbers()[0], limit.numbers()[0], step, start.dtype)

    def element(index: Index) -> Scalar:
        wide = DataType.INT64 if start.dtype.is_integer() else scalar.computed_as(start.dtype)
        first, turn, step = (scalar.cast(each, wide) for each in (start.flat(0), from_size(index[0]), delta.flat(0)))
        return scalar.cast(first + turn * step, start.dtype)

    return start.like([length], element)


@counter("Range")
def count_steps(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """In float64, as ONNX Runtime counts."""
    _require_scalars(start, limit, delta)
    first, stop, step = (scalar.cast(each.flat(0), DataType.DOUBLE) for each in (start, limit, delta))
    steps = scalar.apply("ceil", (stop - first) / step)
    is_finite = scalar.apply("absolute", steps) < 2.0**62
    steps = scalar.checked(scalar.apply("maximum", steps, 0), is_finite, 0, "a Range has a step of 0, or no end")
    return Tensor(start.facts, DataType.INT64, (), lambda _: scalar.cast(steps, DataType.INT64))


def _require_scalars(*operands: Tensor) -> None:
    if any(operand.facts.fix(operand.length) != 1 for operand in operands):
        raise ShapeError("Range needs three scalars")


def _steps(first: float, stop: float, step: float, dtype: DataType) -> int:
    """The length of a range, if it does not depend on which of the two operations are rounded to its type."""
    rounded = np.float32 if scalar.computed_as(dtype) == DataType.FLOAT else np.float64
    with np.errstate(all="ignore"):
        distance = rounded(stop) - rounded(first)
        ratios = [(stop - first) / step, float(distance) / step, float(distance / rounded(step))]
    if not all(map(math.isfinite, ratios)) or len(lengths := {max(math.ceil(ratio), 0) for ratio in ratios}) > 1:
        raise Ambiguous("the length of a Range depends on rounding")
    return lengths.pop()


@operator("Trilu")
def trilu(x: Tensor, k: Tensor | None, *, upper: int) -> Tensor:
    x.axis(-2)

    def element(index: Index) -> Scalar:
        diagonal, limit = from_size(index[-1] - index[-2]), 0 if k is None else k.flat(0)
        return scalar.select(diagonal >= limit if upper else diagonal <= limit, x.at(index), 0)

    return x.like(x.shape, element)


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None, k: int) -> Tensor:
    if x.rank != 2:
        raise ShapeError("EyeLike takes a matrix")
    result = DataType(dtype or x.dtype)
    return Tensor(
        x.facts,
        result,
        x.shape,
        lambda index: scalar.cast(scalar.test("equal", from_size(index[1] - index[0]), k), result),
    )


@operator("OneHot", settings=(1,))
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    """An index out of range is no error: it marks nothing."""
    axis = indices.axis(axis, extra=1)
    if depth.length != 1:
        raise ShapeError("the depth is not one number")
    if depth.info.values is None and not math.isfinite(depth.numbers()[0]):
        raise ShapeError("the depth is not finite")
    (classes,) = depth.info.values or (int(depth.numbers()[0]),)
    indices.facts.require(at_least(classes, 0), "{} is not a depth", classes)
    indices.facts.require(equal(values.length, 2), "OneHot needs two values")

    def element(index: Index) -> Scalar:
        given = scalar.cast(indices.at(replaced(index, axis)), DataType.INT64)
        marked = scalar.select(given < 0, given + from_size(classes), given)
        return scalar.select(scalar.test("equal", marked, from_size(index[axis])), values.flat(1), values.flat(0))

    return values.like((*indices.shape[:axis], classes, *indices.shape[axis:]), element)


@operator("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int) -> Tensor:
    """ONNX's function for it branches on the rank, and counts in floats."""
    facts, extents = theta.facts, size.sizes()[2:]
    if len(extents) not in (2, 3) or theta.rank != 3:
        raise ShapeError("AffineGrid takes a batch of matrices, and the shape of images or of volumes")
    for have, need in zip(theta.shape, (size.sizes()[0], len(extents), len(extents) + 1), strict=True):
        facts.require(equal(have, need), "matrices {} do not fit shape {}", theta.shape, size.sizes())
    for extent in extents:
        facts.require(at_least(extent, 0), "{} is not a shape", size.sizes())

    def coordinate(position: Size, extent: Size) -> Scalar:
        """From -1 to 1. A lone pixel that is both corners lies at 1, as in ONNX Runtime."""
        beyond = extent - 1 - position
        parts = (2 * beyond, maximum(extent - 1, 1)) if align_corners else (2 * beyond + 1, extent)
        offset, length = (scalar.cast(from_size(part), scalar.computed_as(theta.dtype)) for part in parts)
        return 1 - offset / length

    def element(index: Index) -> Scalar:
        image, *place, row = index
        point = reversed(list(map(coordinate, place, extents)))
        return sum((theta.at((image, row, k)) * x for k, x in enumerate(point)), theta.at((image, row, len(extents))))

    return theta.like((theta.shape[0], *extents, len(extents)), element)
