"""Row-major addressing: between a position in a shape and a flat offset."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import TypeAlias

from hexopt.expr.interning import remembered
from hexopt.expr.size import Size, Variable, is_call, polynomial, terms

Shape: TypeAlias = tuple[Size, ...]
Index: TypeAlias = tuple[Size, ...]


def count(shape: Sequence[Size]) -> Size:
    """The number of elements."""
    return math.prod(shape)


def loop_index(name: str, extent: Size) -> Size:
    """A new index that runs over `range(extent)`."""
    return 0 if extent == 1 else Variable(name, extent)


def flatten(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    return _flatten(tuple(index), tuple(shape))


@remembered
def _flatten(index: Index, shape: Shape) -> Size:
    offset: Size = 0
    for position, extent in zip(index, shape, strict=True):
        offset = _join_digits(offset * extent + position)
    return offset


def unflatten(offset: Size, shape: Sequence[Size]) -> Index:
    """The position of the element at `offset`, which must lie inside the shape."""
    return _unflatten(offset, tuple(shape))


@remembered
def _unflatten(offset: Size, shape: Shape) -> Index:
    # Bounds are lost in a product of sums such as `n - 2`, so digits that are plain to see come off one at a time.
    if len(shape) > 2 and 0 not in shape and any(len(terms(extent)) > 1 for extent in shape[1:]):
        upper, digit = offset // shape[-1], offset % shape[-1]
        if upper * shape[-1] + digit == offset:
            return (*unflatten(upper, shape[:-1]), digit)
    index: list[Size] = []
    for axis, extent in enumerate(shape):
        if extent == 1 or 0 in shape:
            index.append(0)
            continue
        position = offset // count(shape[axis + 1 :])
        index.append(position if count(shape[:axis]) == 1 else position % extent)
    return tuple(index)


def reshaping(old: Sequence[Size], new: Sequence[Size]) -> Callable[[Index], Index]:
    """From a position in the shape `new` to that of the same element in `old`. Axes that both have pass through."""
    starts = {count(old[:axis]): axis for axis in range(len(old), -1, -1)}
    cuts = {start: axis for axis in range(len(new), 0, -1) if (start := starts.get(count(new[:axis]), 0)) > 0}
    inner = sorted(cut for cut in cuts.items() if cut[0] < len(old) and cut[1] < len(new))
    blocks = [(old[a:c], slice(b, d)) for (a, b), (c, d) in pairwise([(0, 0), *inner, (len(old), len(new))])]
    return lambda index: tuple(i for part, axes in blocks for i in unflatten(flatten(index[axes], new[axes]), part))


def _join_digits(offset: Size) -> Size:
    """Undo `unflatten` where its digits meet again: `x // n * n + x % n` is `x`."""
    if isinstance(offset, int) or not offset.depth:
        return offset
    parts = terms(offset)
    residues = [atom for monomial in parts for atom in monomial if is_call(atom, "mod")]
    for monomial, factor in parts.items():
        for position, low in enumerate(monomial):
            if not is_call(low, "mod"):
                continue
            weight = polynomial({monomial[:position] + monomial[position + 1 :]: factor})
            whole, base = low.operands
            # The digit above is `whole // base`, perhaps itself cut off by a modulus.
            upper = whole // base
            pairs = [(upper, whole)]
            pairs += [(each, whole % (base * each.operands[1])) for each in residues if each.operands[0] == upper]
            for digit, joined in pairs:
                if terms(weight * base * digit).items() <= parts.items() and joined != base * digit + low:
                    return _join_digits(offset + weight * (joined - base * digit - low))
    return offset
