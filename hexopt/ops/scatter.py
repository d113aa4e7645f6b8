"""Operators that write at indices which are data. An index out of range fails the run and never reaches memory."""

from collections.abc import Callable
from dataclasses import dataclass

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.facts import Facts, ShapeError, at_least, equal
from hexopt.expr.index import Index, Shape, count, flatten
from hexopt.expr.scalar import Scalar, apply, select, test
from hexopt.expr.size import Size, if_zero
from hexopt.ops.elementwise import cast
from hexopt.ops.gather import position_on, require_within
from hexopt.ops.registry import operator
from hexopt.ops.results import Result, Template, loop_free
from hexopt.ops.tensor import Tensor, Unsupported, replaced

_COMBINES = {"add": "add", "mul": "multiply", "min": "minimum", "max": "maximum"}
_MOST_UPDATES_TO_COMPARE = 4


@dataclass(eq=False)
class Accumulation(Template):
    """Its operands are a table, the row of it that each update is for, and the updates, a row each.

    They are combined in any order. The table's elements have at least 32 bits, as atomic instructions need.
    """

    combine: str


def _accumulated(combine: str, table: Tensor, targets: Tensor, updates: Tensor) -> Tensor:
    template = Accumulation((table, targets, updates), combine)
    return Tensor.stored(table.facts, Result("table", table.dtype, table.length, template), table.shape)


def _combined(combine: str, table: Tensor, targets: Tensor, updates: Tensor) -> Tensor:
    dtype = table.dtype
    wide = dtype if dtype.bitwidth >= 32 else DataType.FLOAT if dtype.is_floating_point() else DataType.INT32
    return cast(_accumulated(combine, cast(loop_free(table), to=wide), targets, cast(updates, to=wide)), to=dtype)


def _last_updates(rows: Size, targets: Tensor) -> Tensor:
    """For each row of the table, the number of the last update that is for it, or -1."""
    facts, updates = targets.facts, targets.length
    if isinstance(updates, int) and updates <= _MOST_UPDATES_TO_COMPARE:

        def compared(index: Index) -> Scalar:
            last = scalar.from_size(-1)
            for number in range(updates):
                last = select(test("equal", targets.flat(number), scalar.from_size(index[0])), number, last)
            return last

        return Tensor(facts, DataType.INT64, (rows, 1), compared)
    dtype = DataType.INT32 if facts.decide(at_least(2**31, updates)) else DataType.INT64
    nobody = Tensor(facts, dtype, (rows, 1), lambda _: scalar.constant(-1, dtype))
    numbers = Tensor(facts, dtype, (updates, 1), lambda index: scalar.cast(scalar.from_size(index[0]), dtype))
    return _accumulated("maximum", nobody, targets, numbers)


def _overwritten(table: Tensor, targets: Tensor, updates: Tensor) -> Tensor:
    """Of several updates for one place the last wins, as on the CPU provider. Each element fetches its own."""
    last = _last_updates(table.shape[0], targets)

    def element(index: Index) -> Scalar:
        number = last.at((index[0], 0))
        source = 0 if targets.length == 1 else scalar.as_index(apply("maximum", number, 0), targets.length)
        return select(number >= 0, updates.at((source, index[1])), table.at(index))

    return table.like(table.shape, element)


def _scattered(
    data: Tensor, depth: int, places: Shape, target: Callable[[Index], Index], updates: Tensor, reduction: str | None
) -> Tensor:
    """For each index of `places` there is an update to the slice of `data` whose first `depth` indices are `target`."""
    facts, leading, width = data.facts, data.shape[:depth], count(data.shape[depth:])
    if reduction not in (None, "none", *_COMBINES):
        raise Unsupported(f"a scatter with the reduction {reduction}")
    if updates.dtype != data.dtype:
        raise ShapeError("the data and the updates differ in type")
    facts.require(at_least(if_zero(count(places), 1, count(leading)), 1), "an index is out of range: the axis is empty")
    if updates.length == 0:
        return data
    targets = Tensor(facts, DataType.INT64, places, lambda index: scalar.from_size(flatten(target(index), leading)))
    operands = (
        data.reshape((count(leading), width)),
        targets.reshape((targets.length,)),
        loop_free(updates).reshape((targets.length, width)),
    )
    table = _combined(_COMBINES[reduction], *operands) if reduction in _COMBINES else _overwritten(*operands)
    return table.reshape(data.shape)


def _require_shape(facts: Facts, found: Shape, wanted: Shape) -> None:
    for a, b in zip((len(found), *found), (len(wanted), *wanted), strict=True):
        facts.require(equal(a, b), "the updates have shape {} and not {}", found, wanted)


@operator("Scatter")
@operator("ScatterElements")
def scatter_elements(data: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str | None) -> Tensor:
    require_within(data, indices, axis := data.axis(axis))
    _require_shape(data.facts, updates.shape, indices.shape)
    indices = loop_free(indices)

    def target(index: Index) -> Index:
        return replaced(index, axis, position_on(data, axis, indices.at(index)))

    return _scattered(data, data.rank, indices.shape, target, updates, reduction)


@operator("ScatterND")
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str | None) -> Tensor:
    if not indices.shape or not isinstance(depth := indices.shape[-1], int) or depth > data.rank:
        raise Unsupported("the last axis of the indices does not give a rank")
    _require_shape(data.facts, updates.shape, (*indices.shape[:-1], *data.shape[depth:]))
    indices = loop_free(indices)

    def target(index: Index) -> Index:
        return tuple(position_on(data, axis, indices.at((*index, axis))) for axis in range(depth))

    return _scattered(data, depth, indices.shape[:-1], target, updates, reduction)


@operator("TensorScatter")
def tensor_scatter(cache: Tensor, update: Tensor, starts: Tensor | None, *, axis: int, mode: str) -> Tensor:
    facts, axis = cache.facts, cache.axis(axis)
    if axis == 0 or update.rank != cache.rank or mode not in ("linear", "circular"):
        raise ShapeError("the axis, the mode or the update's rank is not one that TensorScatter takes")
    room, length = cache.shape[axis], update.shape[axis]
    _require_shape(facts, update.shape, replaced(cache.shape, axis, length))
    facts.require(at_least(room, length), "an update of length {} does not fit a cache of {}", length, room)
    if starts is not None:
        facts.require(equal(starts.length, cache.shape[0]), "write indices {} do not fit {}", starts.shape, cache.shape)
    if length == 0:
        return cache

    def element(index: Index) -> Scalar:
        step = scalar.from_size(index[axis])
        if starts is not None:
            step = _step_from(starts.flat(index[0]), step, length, room, circular=mode == "circular")
        inside = (step >= 0) & (step < scalar.from_size(length))
        source = 0 if length == 1 else scalar.as_index(select(inside, step, 0), length)
        return select(inside, update.at(replaced(index, axis, source)), cache.at(index))

    return cache.like(cache.shape, element)


def _step_from(start: Scalar, place: Scalar, length: Size, room: Size, *, circular: bool) -> Scalar:
    """How far a place in a cache lies after the start of an update."""
    fits = start >= 0 if circular else (start >= 0) & (start <= scalar.from_size(room - length))
    start = scalar.checked(start, fits, 0, "a write index is out of range")
    if not circular:
        return place - start
    step = place - apply("remainder", start, scalar.from_size(room))
    return select(step < 0, step + scalar.from_size(room), step)
