"""How many different elements of a buffer some loads touch, over all values of their loop variables."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from hexopt.expr.scalar import DATA, DataIndex, Load, SizeValue, walk
from hexopt.expr.size import Atom, Call, Monomial, Size, Variable, variables
from hexopt.kernels.memory.access import strides

Interval = tuple[int, int]  # both ends included


class _Digit(NamedTuple):
    """One term of an offset. The term that no loop variable moves has a stride of 0."""

    stride: int
    span: Interval  # of what it adds to the offset
    reach: int  # how many values it takes


class Footprints:
    """Every answer is an upper bound, and exact for reshapes, transposes, slices and broadcasts."""

    def __init__(self, number: Callable[[Size], int]) -> None:
        self._number = number
        self._distinct = functools.cache(self._count)  # indices that come from data share their sources

    def combinations(self, loop_variables: Iterable[Variable]) -> int:
        return math.prod(self._number(variable.extent) for variable in loop_variables)

    def elements(self, offsets: Collection[Size], length: int) -> int:
        """In a buffer of this length."""
        apart = list(map(self._distinct, offsets))
        if len(apart) == 1 or max(apart) >= length:
            return min(sum(apart), length)
        numerals = list(map(self._digits, offsets))
        cuts = {digit.stride for digits in numerals for digit in digits}
        return min(sum(apart), length, *(_overlapping(numerals, cut) for cut in cuts))

    def _count(self, offset: Size) -> int:
        by_digits = math.prod(self._reach(part) for part, stride in strides(offset).items() if self._number(stride))
        return min(by_digits, self.combinations(variables(offset)))

    def _digits(self, offset: Size) -> list[_Digit]:
        numbered = ((part, self._number(stride)) for part, stride in strides(offset).items())
        return [
            _Digit(abs(stride) if part else 0, self._term(part, stride), self._reach(part))
            for part, stride in numbered
            if stride
        ]

    def _reach(self, part: Monomial) -> int:
        """An index that comes from data is taken to differ wherever that data lies apart."""
        reach = 1
        for atom in part:
            low, high = self._atom(atom)
            bounds = [high - low + 1, self.combinations(atom.variables - {DATA})]
            if isinstance(atom, DataIndex):
                scalars = list(walk(atom.value))
                sources = {each.offset for each in scalars if isinstance(each, Load)}
                sources |= {each.size for each in scalars if isinstance(each, SizeValue)}
                bounds.append(math.prod(map(self._distinct, sources)))
            reach *= max(min(bounds), 1)
        return reach

    def _interval(self, size: Size) -> Interval:
        return _sum(self._term(part, self._number(stride)) for part, stride in strides(size).items())

    def _term(self, part: Monomial, factor: int) -> Interval:
        ends = [factor]
        for atom in part:
            ends = [end * other for other in self._atom(atom) for end in ends]
        return min(ends), max(ends)

    def _atom(self, atom: Atom) -> Interval:
        if isinstance(atom, Variable | DataIndex):
            return 0, self._number(atom.extent) - 1
        assert isinstance(atom, Call)
        lows, highs = zip(*map(self._interval, atom.operands), strict=True)
        match atom.name:
            case "min":
                return min(lows), min(highs)
            case "max":
                return max(lows), max(highs)
            case "mod":
                return 0, highs[1] - 1
            case "div":
                ends = [end // max(divisor, 1) for end in (lows[0], highs[0]) for divisor in (lows[1], highs[1])]
                return min(ends), max(ends)
        return min(lows), max(highs)  # a choice among the operands


def _overlapping(numerals: Sequence[Sequence[_Digit]], cut: int) -> int:
    """The digits with strides above `cut` pick a run of memory, and the others stay within an interval of it. Offsets
    that pick the same runs, as an element and its rotated partner do, share what their intervals have in common."""
    runs: defaultdict[tuple[_Digit, ...], list[Interval]] = defaultdict(list)
    for digits in numerals:
        outer = tuple(sorted(digit for digit in digits if digit.stride > cut))
        runs[outer].append(_sum(digit.span for digit in digits if digit.stride <= cut))
    return sum(math.prod(digit.reach for digit in outer) * _covered(intervals) for outer, intervals in runs.items())


def _sum(intervals: Iterable[Interval]) -> Interval:
    lows, highs = zip((0, 0), *intervals, strict=True)
    return sum(lows), sum(highs)


def _covered(intervals: Collection[Interval]) -> int:
    total, end = 0, min(intervals)[0]
    for low, high in sorted(intervals):
        total, end = total + max(high + 1 - max(low, end), 0), max(end, high + 1)
    return total
