"""Pad: a border around a tensor, or a margin cut from it."""

import functools
from collections.abc import Callable, Mapping

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.facts import ShapeError, at_least, equal
from hexopt.expr.index import Index
from hexopt.expr.scalar import Scalar, is_below
from hexopt.expr.size import Size, clamp, maximum, minimum
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Ambiguous, Tensor, Unsupported

Margins = Mapping[int, tuple[Size, Size]]  # for some axes, how many elements go before and after


def _grown(x: Tensor, margins: Margins) -> list[Size]:
    return [extent + sum(margins.get(axis, ())) for axis, extent in enumerate(x.shape)]


def bordered(x: Tensor, margins: Margins, value: Callable[[], Scalar]) -> Tensor:
    """`x` inside margins that are filled with one value. A negative margin cuts."""

    def element(index: Index) -> Scalar:
        if x.length == 0:
            return value()
        source, tests = list(index), []
        for axis, (before, after) in margins.items():
            tests += [is_below(before - 1, index[axis])] if before != 0 else []
            tests += [is_below(index[axis], before + x.shape[axis])] if after != 0 else []
            source[axis] = clamp(index[axis] - before, 0, x.shape[axis] - 1)
        if any(scalar.is_constant(test, False) for test in tests):
            return value()
        if not (tests := [test for test in tests if not isinstance(test, scalar.Constant)]):
            return x.at(tuple(source))
        return scalar.select(functools.reduce(Scalar.__and__, tests), x.at(tuple(source)), value())

    return x.like(_grown(x, margins), element)


def _reflected(position: Size, extent: Size) -> Size:
    period = maximum(2 * extent - 2, 1)
    return minimum(position % period, period - position % period)


# For each mode, where a position that may lie outside an axis reads from.
_SOURCES: Mapping[str, Callable[[Size, Size], Size]] = {
    "edge": lambda position, extent: clamp(position, 0, extent - 1),
    "reflect": _reflected,
    "wrap": lambda position, extent: position % extent,
}


def _continued(x: Tensor, margins: Margins, mode: str) -> Tensor:
    """The margins repeat elements of what is left after cutting."""

    def source(index: Index) -> list[Size]:
        found = list(index)
        for axis, (before, after) in margins.items():
            start = x.facts.settle(maximum(-before, 0))
            left = x.facts.settle(x.shape[axis] - start - maximum(-after, 0))
            x.facts.require(at_least(left, 1), "axis {} of shape {} has no elements to repeat", axis, x.shape)
            found[axis] = start + _SOURCES[mode](index[axis] - before - start, left)
        return found

    return x.view(_grown(x, margins), source)


@operator("Pad")
def pad(
    x: Tensor, pads: Tensor, constant_value: Tensor | None, axes: Tensor | None, *, mode: str, value: float | None
) -> Tensor:
    """`value` is how opsets before 11 spell `constant_value`."""
    if axes is not None and axes.dtype != DataType.INT64:
        raise Unsupported("axes of int32, on which ONNX's inference fails inside a function")
    amounts = pads.sizes()
    padded = [x.axis(axis) for axis in (range(x.rank) if axes is None else axes.ints())]
    if len(amounts) != 2 * len(padded):
        raise ShapeError("Pad needs two amounts for each axis")
    if len(set(padded)) < len(padded):
        raise Ambiguous("Pad of one axis twice")
    pairs = zip(amounts, amounts[len(padded) :], strict=False)
    margins = {axis: pair for axis, pair in zip(padded, pairs, strict=True) if pair != (0, 0)}
    for extent in _grown(x, margins):
        x.facts.require(at_least(extent, 0), "shape {} cannot be padded by {}", x.shape, amounts)
    if mode in _SOURCES:
        return _continued(x, margins, mode)
    if mode != "constant":
        raise Unsupported(f"Pad in mode {mode}")
    if constant_value is None:
        return bordered(x, margins, lambda: scalar.constant(value or 0, x.dtype))
    x.facts.require(equal(constant_value.length, 1), "the value to pad with has shape {}", constant_value.shape)
    return bordered(x, margins, lambda: constant_value.flat(0))
