"""Operators that fold axes away."""

from collections.abc import Callable, Collection

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.anchors import Reduction
from hexopt.expr.index import Index, count, unflatten
from hexopt.expr.scalar import Scalar
from hexopt.expr.size import Size, maximum
from hexopt.ops.elementwise import cast, real
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, pointwise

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
_register("ReduceL2", lambda x, axes: pointwise(lambda value: real("sqrt", value), total(squared(x), axes)))
