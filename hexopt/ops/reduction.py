"""Operators that fold axes away."""

import math
from collections.abc import Callable, Collection

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.anchors import Reduction
from hexopt.expr.facts import at_least
from hexopt.expr.index import Index, count, unflatten
from hexopt.expr.scalar import Scalar, apply, select, test
from hexopt.expr.size import Size, if_zero, maximum
from hexopt.ops.elementwise import cast, real
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, Unsupported, pointwise, replaced

OverAxes = Callable[[Tensor, Collection[int]], Tensor]


def reduce(combine: str, x: Tensor, axes: Collection[int]) -> Tensor:
    """`x` folded over `axes`, which are kept with length 1."""
    folded = sorted(axes)
    extents = [x.shape[axis] for axis in folded]
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))

    def term(index: Index, k: Size) -> Scalar:
        inner = dict(zip(folded, unflatten(k, extents), strict=True))
        return x.at(tuple(inner.get(axis, position) for axis, position in enumerate(index)))

    return x.like(shape, Reduction(x.dtype, combine, shape, count(extents), term).at)


def total(x: Tensor, axes: Collection[int]) -> Tensor:
    return reduce("add", x, axes)


def mean(x: Tensor, axes: Collection[int]) -> Tensor:
    if x.dtype.is_integer() and x.dtype.bitwidth < 64:  # the sum may not fit where the mean does
        return cast(mean(cast(x, to=DataType.INT64), axes), to=x.dtype)
    length = scalar.from_size(maximum(count([x.shape[axis] for axis in axes]), 1))
    return pointwise(lambda value: value / scalar.cast(length, value.dtype), total(x, axes))


def squared(x: Tensor) -> Tensor:
    return pointwise(lambda value: value * value, x)


def _euclidean_norm(x: Tensor, axes: Collection[int]) -> Tensor:
    if x.dtype.is_integer():
        return cast(_euclidean_norm(cast(x, to=DataType.DOUBLE), axes), to=x.dtype)
    return pointwise(lambda value: real("sqrt", value), total(squared(x), axes))


def _logarithm(x: Tensor) -> Tensor:
    return pointwise(lambda value: real("log", value), x)


def _log_sum_exp(x: Tensor, axes: Collection[int]) -> Tensor:
    """Less the maximum, nothing overflows. An infinite maximum is the answer anyway."""
    if not x.dtype.is_floating_point():
        raise Unsupported("ReduceLogSumExp of integers")
    shift = pointwise(lambda peak: select(apply("absolute", peak) < math.inf, peak, 0), reduce("maximum", x, axes))
    weights = pointwise(lambda value, peak: real("exp", value - peak), x, shift)
    return pointwise(Scalar.__add__, _logarithm(total(weights, axes)), shift)


def _register(op_type: str, reduction: OverAxes) -> None:
    @operator(op_type)
    def lowering(x: Tensor, axes: Tensor | None, *, keepdims: int, noop_with_empty_axes: int | None) -> Tensor:
        folded = set() if axes is None else set(map(x.axis, axes.ints()))
        if not folded and not noop_with_empty_axes:
            folded = set(range(x.rank))
        result = reduction(x, folded)
        return result if keepdims else result.reshape([e for axis, e in enumerate(x.shape) if axis not in folded])


_register("ReduceSum", total)
_register("ReduceMean", mean)
_register("ReduceMax", lambda x, axes: reduce("maximum", x, axes))
_register("ReduceMin", lambda x, axes: reduce("minimum", x, axes))
_register("ReduceProd", lambda x, axes: reduce("multiply", x, axes))
_register("ReduceSumSquare", lambda x, axes: total(squared(x), axes))
_register("ReduceL2", _euclidean_norm)
_register("ReduceL1", lambda x, axes: total(pointwise(lambda value: apply("absolute", value), x), axes))
_register("ReduceLogSum", lambda x, axes: _logarithm(total(x, axes)))
_register("ReduceLogSumExp", _log_sum_exp)


def as_stored(x: Tensor) -> Tensor:
    """Half-precision values are rounded even if they never reach memory, so that fusing breaks no ties."""
    return cast(x, to=x.dtype)


def _positions(x: Tensor, axis: int) -> Tensor:
    return Tensor(x.facts, DataType.INT64, x.shape, lambda index: scalar.from_size(index[axis]))


def _place_of(extreme: str, x: Tensor, axis: int, *, last: bool = False) -> Tensor:
    """Where the maximum or minimum is. The CPU provider passes over any NaN but a leading one, which gives -1 here."""
    x = as_stored(x)
    worst = scalar.neutral(extreme, x.dtype)
    best = reduce(extreme, pointwise(lambda value: select(test("equal", value, value), value, worst), x), [axis])
    tie = "maximum" if last else "minimum"
    nowhere = scalar.from_size(0 if last else x.shape[axis])
    places = pointwise(lambda a, b, place: select(test("equal", a, b), place, nowhere), x, best, _positions(x, axis))
    found = reduce(tie, places, [axis])
    if not x.dtype.is_floating_point() or x.shape[axis] == 0:
        return found
    leading = x.view(found.shape, lambda index: index)
    return pointwise(lambda place, value: select(test("equal", value, value), place, -1), found, leading)


def search(extreme: str, x: Tensor, axis: int, *, last: bool = False) -> Tensor:
    """The position of the maximum or minimum along an axis, which is kept with length 1."""
    others = count(replaced(x.shape, axis))
    x.facts.require(at_least(if_zero(others, 1, x.shape[axis]), 1), "the axis to search is empty")
    return pointwise(lambda place: apply("maximum", place, 0), _place_of(extreme, x, axis, last=last))


def _register_place(op_type: str, extreme: str) -> None:
    @operator(op_type)
    def lowering(x: Tensor, *, axis: int, keepdims: int, select_last_index: int | None) -> Tensor:
        if x.rank == 0:
            raise Unsupported(f"{op_type} of a scalar")
        found = search(extreme, x, axis := x.axis(axis), last=bool(select_last_index))
        return found if keepdims else found.reshape(replaced(x.shape, axis))


_register_place("ArgMax", "maximum")
_register_place("ArgMin", "minimum")


@operator("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int) -> Tensor:
    axis = x.axis(axis)
    marks = pointwise(lambda a, b: test("equal", a, b), _positions(x, axis), _place_of("maximum", x, axis))
    return cast(marks, to=x.dtype)


@operator("Hardmax")
def flattening_hardmax(x: Tensor, *, axis: int) -> Tensor:
    axis = x.axis(axis)
    return hardmax(x.reshape((*x.shape[:axis], count(x.shape[axis:]))), axis=axis).reshape(x.shape)
