"""Operators whose indices are data. An index out of range fails the run and never reaches memory."""

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.facts import ShapeError, at_least, equal
from hexopt.expr.folding import as_size
from hexopt.expr.index import Index
from hexopt.expr.scalar import Scalar
from hexopt.expr.size import Size
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, Unsupported, replaced

_OUT_OF_RANGE = "an index is out of range"


def position_on(data: Tensor, axis: int, value: Scalar, *, from_end: bool = True) -> Size:
    """The place along an axis that an index names. A negative one counts from the end, if that is allowed."""
    facts, extent = data.facts, data.shape[axis]
    facts.require(at_least(extent, 1), f"{_OUT_OF_RANGE}: the axis is empty")
    if (known := as_size(value, facts)) is not None:
        for condition in (at_least(known, -extent if from_end else 0), at_least(extent - 1, known)):
            facts.require(condition, _OUT_OF_RANGE + ": {} on an axis of length {}", known, extent)
        return facts.choose(at_least(known, 0), known, known + extent)
    value, limit = scalar.cast(value, DataType.INT64), scalar.from_size(extent)
    position = scalar.select(value < 0, value + limit, value) if from_end else value
    return scalar.as_index(scalar.checked(position, (position >= 0) & (position < limit), 0, _OUT_OF_RANGE), extent)


def checked_length(length: Scalar, most: Size) -> Scalar:
    return scalar.checked(length, (length >= 0) & (length <= scalar.from_size(most)), 0, "a length is out of range")


@operator("Gather")
def gather(data: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = data.axis(axis)
    end = axis + indices.rank

    def source(index: Index) -> Index:
        return (*index[:axis], position_on(data, axis, indices.at(index[axis:end])), *index[end:])

    return data.view(replaced(data.shape, axis, *indices.shape), source)


def require_within(data: Tensor, indices: Tensor, axis: int) -> None:
    """Along every other axis, each index has a place in the data."""
    if indices.rank != data.rank:
        raise ShapeError("the data and the indices differ in rank")
    for have, need in zip(replaced(data.shape, axis), replaced(indices.shape, axis), strict=True):
        data.facts.require(at_least(have, need), "indices {} reach beyond data {}", indices.shape, data.shape)


@operator("GatherElements")
def gather_elements(data: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    require_within(data, indices, axis := data.axis(axis))
    return data.view(indices.shape, lambda index: replaced(index, axis, position_on(data, axis, indices.at(index))))


@operator("GatherND")
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int | None) -> Tensor:
    batch, outer = batch_dims or 0, indices.rank - 1
    if outer < batch or not isinstance(depth := indices.shape[-1], int) or batch + depth > data.rank:
        raise Unsupported("the last axis of the indices does not give a rank")
    for a, b in zip(data.shape[:batch], indices.shape[:batch], strict=True):
        data.facts.require(equal(a, b), "indices {} and data {} differ in their batch", indices.shape, data.shape)

    def source(index: Index) -> Index:
        picked = (position_on(data, batch + k, indices.at((*index[:outer], k))) for k in range(depth))
        return (*index[:batch], *picked, *index[outer:])

    return data.view((*indices.shape[:-1], *data.shape[batch + depth :]), source)


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    if {batch_axis, time_axis} != {0, 1} or x.rank < 2:
        raise ShapeError("the batch and the time must be the first two axes")
    x.facts.require(
        equal(lengths.length, x.shape[batch_axis]), "lengths {} do not fit shape {}", lengths.shape, x.shape
    )

    def source(index: Index) -> Index:
        time, length = (
            scalar.from_size(index[time_axis]),
            checked_length(lengths.flat(index[batch_axis]), x.shape[time_axis]),
        )
        return replaced(
            index, time_axis, scalar.as_index(scalar.select(time < length, length - 1 - time, time), x.shape[time_axis])
        )

    return x.view(x.shape, source)
