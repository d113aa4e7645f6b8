"""Operators that keep the elements where a condition holds. Each is counted first, and then told how many there are."""

from dataclasses import dataclass

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.facts import ShapeError, at_least
from hexopt.expr.index import Index, Shape
from hexopt.expr.size import Size, minimum
from hexopt.ops.elementwise import cast
from hexopt.ops.movement import window
from hexopt.ops.ordering import Scan
from hexopt.ops.reduction import total
from hexopt.ops.registry import counter, operator
from hexopt.ops.results import Result
from hexopt.ops.tensor import Tensor, counted, replaced


@dataclass(eq=False)
class Selection(Scan):
    """The coordinates in `shape` of the ones in a vector of ones and zeros: a row for each axis, `found` long.

    The number of ones before an element is its place in those rows.
    """

    shape: Shape
    found: Size


def _marks(condition: Tensor) -> Tensor:
    dtype = DataType.INT32 if condition.facts.decide(at_least(2**31 - 1, condition.length)) else DataType.INT64
    return cast(cast(condition, to=DataType.BOOL), to=dtype).reshape((condition.length,))


def _count(condition: Tensor) -> Tensor:
    return cast(total(_marks(condition), [0]), to=DataType.INT64).reshape(())


def _coordinates(condition: Tensor, found: Size) -> Tensor:
    shape = condition.shape or (1,)  # as in ONNX Runtime
    template = Selection((_marks(condition),), 0, "add", exclusive=True, reverse=False, shape=shape, found=found)
    result = Result("coordinates", DataType.INT64, len(shape) * found, template)
    return Tensor.stored(condition.facts, result, (len(shape), found))


counter("NonZero")(_count)


@operator("NonZero")
def non_zero(x: Tensor, count: Tensor | None) -> Tensor:
    return _coordinates(x, counted(count))


def _along(x: Tensor, condition: Tensor, axis: int | None) -> tuple[Tensor, Tensor, int]:
    """A Compress of a flattened tensor has an axis too. What the condition has beyond that axis is ignored."""
    if condition.rank != 1:
        raise ShapeError("the condition is no vector")
    x, axis = (x.reshape((x.length,)), 0) if axis is None else (x, x.axis(axis))
    return x, window(condition, 0, 0, minimum(condition.length, x.shape[axis])), axis


@counter("Compress")
def count_kept(x: Tensor, condition: Tensor, *, axis: int | None) -> Tensor:
    return _count(_along(x, condition, axis)[1])


@operator("Compress")
def compress(x: Tensor, condition: Tensor, count: Tensor | None, *, axis: int | None) -> Tensor:
    found = counted(count)
    x, condition, along = _along(x, condition, axis)
    kept = _coordinates(condition, found)

    def source(index: Index) -> Index:
        return replaced(index, along, scalar.as_index(kept.at((0, index[along])), x.shape[along]))

    return x.view(replaced(x.shape, along, found), source)
