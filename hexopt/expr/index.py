"""Row-major addressing: between a position in a shape and a flat offset."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from hexopt.expr.size import Call, Size, Variable, polynomial, terms

Shape: TypeAlias = tuple[Size, ...]
Index: TypeAlias = tuple[Size, ...]


def count(shape: Sequence[Size]) -> Size:
    """The number of elements."""
    return math.prod(shape)


def loop_index(name: str, extent: Size) -> Size:
    """A new index that runs over `range(extent)`."""
    return 0 if extent == 1 else Variable(name, extent)


def flatten(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    offset: Size = 0
    for position, extent in zip(index, shape, strict=True):
        offset = _join_digits(offset * extent + position)
    return offset


def unflatten(offset: Size, shape: Sequence[Size]) -> Index:
    """The position of the element at `offset`, which must lie inside the shape."""
    index: list[Size] = []
    for axis, extent in enumerate(shape):
        if extent == 1 or 0 in shape:
            index.append(0)
            continue
        position = offset // count(shape[axis + 1 :])
        index.append(position if count(shape[:axis]) == 1 else position % extent)
    return tuple(index)


def _join_digits(offset: Size) -> Size:
    """Undo `unflatten` where its digits meet again: `x // n * n + x % n` is `x`."""
    for monomial, factor in terms(offset).items():
        for position, atom in enumerate(monomial):
            if isinstance(atom, Call) and atom.name == "mod":
                dividend, divisor = atom.operands
                weight = polynomial({monomial[:position] + monomial[position + 1 :]: factor})
                joined = offset + weight * (dividend - dividend // divisor * divisor - atom)
                if _divisions(joined) < _divisions(offset):
                    return _join_digits(joined)
                # A middle digit, `x // n % m`, joins the one below it into `x % (n * m)`.
                digit = dividend // divisor
                for upper in {other for key in terms(offset) for other in key}:
                    if isinstance(upper, Call) and upper.name == "mod" and upper.operands[0] == digit:
                        joined = offset + weight * (dividend % (divisor * upper.operands[1]) - upper * divisor - atom)
                        if _divisions(joined) < _divisions(offset):
                            return _join_digits(joined)
    return offset


def _divisions(size: Size) -> int:
    """How many divisions it takes to compute an index."""
    calls = {atom for monomial in terms(size) for atom in monomial if isinstance(atom, Call) and atom.variables}
    return sum(1 + sum(map(_divisions, call.operands)) for call in calls)
