"""A loop nest cut where the index arithmetic inside it divides, so that its loops can be regrouped and reordered.

Reshapes and transposes then need no undoing: each digit of the index moves each load by a plain stride.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from hexopt.expr.anchors import anchors
from hexopt.expr.facts import Guesses, at_least
from hexopt.expr.index import Index, Shape, count, flatten, unflatten
from hexopt.expr.scalar import Load, Scalar, walk
from hexopt.expr.size import Call, Size, Variable, terms
from hexopt.kernels.memory.access import strides


class Digits:
    def __init__(self, shape: Shape, at: Callable[[Index], Scalar]) -> None:
        self._axes = [[] if extent == 1 else [Variable("digit", extent)] for extent in shape]
        while True:
            self.all = [digit for axis in self._axes for digit in axis]
            self.element = at(self.index({digit: digit for digit in self.all}))
            cuts = dict(reversed(list(_cuts(self.element))))  # the first of each wins
            if cuts.keys().isdisjoint(self.all):
                return
            self._axes = [[piece for digit in axis for piece in _cut(digit, cuts.get(digit))] for axis in self._axes]

    def index(self, values: Mapping[Variable, Size]) -> Index:
        return tuple(flatten([values[digit] for digit in axis], _extents(axis)) for axis in self._axes)


def combinations(digits: Sequence[Variable]) -> Size:
    return count(_extents(digits))


def spelled(number: Size, digits: Sequence[Variable]) -> dict[Variable, Size]:
    """The value of each digit of a number, the most significant being the first."""
    return dict(zip(digits, unflatten(number, _extents(digits)), strict=True))


def in_memory_order(digits: Sequence[Variable], element: Scalar, *, loops: bool = True) -> list[Variable]:
    """By falling stride in the largest tensor that all of them move through. As they are, if there is none."""
    if len(digits) > 1:
        for load in largest_first([part for part in walk(element, loops=loops) if isinstance(part, Load)]):
            steps = strides(load.offset)
            if all((digit,) in steps for digit in digits):
                return sorted(digits, key=lambda digit: _typically(steps[digit,]), reverse=True)
    return list(digits)


def largest_first(loads: Sequence[Load]) -> list[Load]:
    return sorted(loads, key=lambda load: _typically(load.buffer.length), reverse=True)


def is_permutation(offset: Size, digits: Sequence[Variable]) -> bool:
    """Whether the offset is proved to count through `range(combinations(digits))`, in some order."""
    by_stride = {stride: part for part, stride in strides(offset).items()}
    waiting = {(digit,): digit.extent for digit in digits}
    reached: Size = 1
    while waiting and (part := by_stride.get(reached)) in waiting:
        reached *= waiting.pop(part)
    return not waiting and len(strides(offset)) == len(digits)


@functools.cmp_to_key
def _typically(a: Size, b: Size) -> int:
    """An order of sizes on which only speed may depend. It needs no guards."""
    return 0 if Guesses().decide(at_least(a, b)) else -1


def _extents(digits: Sequence[Variable]) -> list[Size]:
    return [digit.extent for digit in digits]


def _cut(digit: Variable, base: Size | None) -> list[Variable]:
    return [digit] if base is None else [Variable("digit", digit.extent // base), Variable("digit", base)]


def _cuts(element: Scalar) -> Iterator[tuple[Variable, Size]]:
    """Each variable that is divided by a factor of its extent. Anchors come before loads."""
    pending = [position for anchor in anchors(element) for position in anchor.index]
    pending += [part.offset for part in walk(element) if isinstance(part, Load)]
    for size in pending:
        for call in (atom for monomial in terms(size) for atom in monomial if isinstance(atom, Call)):
            match call:
                case Call(name="div" | "mod", operands=(Variable() as whole, base)):
                    if base != whole.extent and whole.extent // base * base == whole.extent:
                        yield whole, base
                case _ if call.variables:
                    pending += call.operands
