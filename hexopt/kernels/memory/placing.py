"""Where in a tensor each member of a family ends up, so that a schedule can run over the family and not the tensor.

That is how the transposes and reshapes after a product become index arithmetic in its stores.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from hexopt.expr.anchors import Family, anchors
from hexopt.expr.index import Index, Shape, count, flatten, loop_index, unflatten
from hexopt.expr.size import Call, Monomial, Size
from hexopt.kernels.memory.access import strides
from hexopt.kernels.schedule import Store
from hexopt.ops import Tensor

Placement: TypeAlias = Callable[[Index], Index]


@dataclass(frozen=True)
class _Digit:
    """`index[axis] // base % extent`, which moves the family's offset by `stride`."""

    axis: int
    base: Size
    extent: Size
    stride: Size


def placements(stores: Iterable[Store], family: Family) -> dict[Store, Placement]:
    """Of those stores that have one, and no anchor of another family."""
    alone = (store for store in stores if all(anchor.family is family for anchor in store.anchors))
    return {store: place for store in alone if (place := placement(store.tensor, family))}


def placement(tensor: Tensor, family: Family) -> Placement | None:
    """From an index of the family to that of the one element which uses that member, outside any loop, and no other.

    None unless the two are proved to correspond one to one.
    """
    index = tuple(loop_index("i", extent) for extent in tensor.shape)
    offsets = {anchor.offset for anchor in anchors(tensor.at(index)) if anchor.family is family}
    return inverse(offsets.pop(), family.shape, index, tensor.shape) if len(offsets) == 1 else None


def inverse(offset: Size, members: Shape, index: Index, shape: Shape) -> Placement | None:
    """From an index of `members` to where in `shape` the variables `index` make `offset` point to it."""
    if count(shape) != count(members):
        return None
    if offset == flatten(index, shape):
        return lambda member: unflatten(flatten(member, members), shape)
    found = [_digit(part, stride, index, shape) for part, stride in strides(offset).items()]
    digits = [digit for digit in found if digit is not None]
    by_stride = _positional(digits, lambda digit: digit.stride, count(shape))
    whole_axes = (
        _positional([digit for digit in digits if digit.axis == axis], lambda digit: digit.base, extent) is not None
        for axis, extent in enumerate(shape)
    )
    if len(digits) < len(found) or by_stride is None or not all(whole_axes):
        return None

    def place(member: Index) -> Index:
        values = unflatten(flatten(member, members), [digit.extent for digit in by_stride])
        pairs = list(zip(by_stride, values, strict=True))
        return tuple(sum(value * d.base for d, value in pairs if d.axis == axis) for axis in range(len(shape)))

    return place


def _digit(part: Monomial, stride: Size, index: Index, shape: Shape) -> _Digit | None:
    if len(part) != 1:
        return None
    inner: Size = part[0]
    base: Size = 1
    extent: Size | None = None
    if isinstance(inner, Call) and inner.name == "mod":
        inner, extent = inner.operands
    if isinstance(inner, Call) and inner.name == "div":
        inner, base = inner.operands
    if inner not in index:
        return None
    axis = index.index(inner)
    return _Digit(axis, base, shape[axis] // base if extent is None else extent, stride)


def _positional(digits: Sequence[_Digit], weight: Callable[[_Digit], Size], whole: Size) -> list[_Digit] | None:
    """The digits, most significant first, if with these weights they count through `range(whole)`."""
    ordered: list[_Digit] = []
    reached: Size = 1
    while len(ordered) < len(digits):
        following = [digit for digit in digits if weight(digit) == reached and digit not in ordered]
        if len(following) != 1:
            return None
        ordered.insert(0, following[0])
        reached *= following[0].extent
    return ordered if reached == whole else None
