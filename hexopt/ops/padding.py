"""Pad: a border around a tensor, or a margin cut from it."""

import functools
from collections.abc import Callable, Mapping

from hexopt.expr import scalar
from hexopt.expr.index import Index
from hexopt.expr.scalar import Scalar, is_below
from hexopt.expr.size import Size, clamp
from hexopt.ops.tensor import Tensor

Margins = Mapping[int, tuple[Size, Size]]  # for some axes, how many elements go before and after


def _grown(x: Tensor, margins: Margins) -> list[Size]:
    return [extent + sum(margins.get(axis, ())) for axis, extent in enumerate(x.shape)]


def bordered(x: Tensor, margins: Margins, value: Callable[[], Scalar]) -> Tensor:
    """`x` inside margins, none of them negative, that are filled with one value."""

    def element(index: Index) -> Scalar:
        if x.length == 0:
            return value()
        source, tests = list(index), []
        for axis, (before, after) in margins.items():
            tests += [is_below(before - 1, index[axis])] if before != 0 else []
            tests += [is_below(index[axis], before + x.shape[axis])] if after != 0 else []
            source[axis] = clamp(index[axis] - before, 0, x.shape[axis] - 1)
        if any(isinstance(test, scalar.Constant) and not test.value for test in tests):
            return value()
        if not (tests := [test for test in tests if not isinstance(test, scalar.Constant)]):
            return x.at(tuple(source))
        return scalar.select(functools.reduce(Scalar.__and__, tests), x.at(tuple(source)), value())

    return x.like(_grown(x, margins), element)
