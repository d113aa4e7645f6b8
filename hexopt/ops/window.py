"""A window that slides along an axis: the geometry that convolutions and pools share."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from hexopt.expr import scalar
from hexopt.expr.facts import Facts, ShapeError, at_least, divisible
from hexopt.expr.index import Index
from hexopt.expr.scalar import Constant, Scalar
from hexopt.expr.size import Size, ceil_div, is_nonnegative, maximum, minimum, variables
from hexopt.ops.tensor import Unsupported

SAME = ("SAME_UPPER", "SAME_LOWER")
_RUNS = (8, 4, 2)  # elements that a wide load may hold


@dataclass(frozen=True)
class Spot:
    """A position on an axis, and the ends of the axis that it may lie beyond."""

    position: Size
    extent: Size
    below: bool = True
    above: bool = True
    run: int = 1  # a divisor of the extent; the axis is taken in aligned runs of this many elements

    @property
    def nearest(self) -> Size:
        """The position if it is on the axis, else the same place in the nearest run that is."""
        number = maximum(self.position // self.run, 0) if self.below else self.position // self.run
        number = minimum(number, self.extent // self.run - 1) if self.above else number
        return number * self.run + self.position % self.run

    @property
    def tests(self) -> list[Scalar]:
        """All of them hold if the position is on the axis."""
        number = self.position // self.run
        low = [scalar.is_below(-1, number)] if self.below else []
        return [*low, scalar.is_below(number, self.extent // self.run)] if self.above else low


@dataclass(frozen=True)
class Window:
    extent: Size  # of the axis, without its padding
    taps: Size
    stride: int
    dilation: int
    before: Size
    after: Size

    @property
    def reach(self) -> Size:
        return (self.taps - 1) * self.dilation + 1

    @property
    def room(self) -> Size:
        """How far the window can move."""
        return self.before + self.extent + self.after - self.reach

    @property
    def places(self) -> Size:
        return self.room // self.stride + 1

    def position(self, place: Size, tap: Size) -> Size:
        """Where a tap falls on the axis. That may be in the padding."""
        return place * self.stride + tap * self.dilation - self.before

    def spot(self, place: Size, tap: Size, overhangs: bool = False) -> Spot:
        """`overhangs` if a place may reach beyond the padding."""
        return Spot(self.position(place, tap), self.extent, self.before != 0, self.after != 0 or overhangs)


def per_axis(values: Sequence[int] | None, axes: int, default: int) -> Sequence[int]:
    """An attribute with a value for each axis. The default is also the least value that makes sense."""
    if values and (len(values) != axes or min(values) < default):
        raise ShapeError(f"{list(values)} are not {axes} numbers of at least {default}")
    return values or [default] * axes


def explicit_windows(
    extents: Sequence[Size],
    kernel: Sequence[Size],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    pads: Sequence[int] | None,
) -> list[Window]:
    if not (axes := len(extents)) or len(kernel) != axes:
        raise ShapeError(f"a kernel of {len(kernel)} axes cannot slide along {axes}")
    if min(pads or [0]) < 0:
        raise Unsupported("negative padding")
    pads = per_axis(pads, 2 * axes, 0)
    columns = extents, kernel, per_axis(strides, axes, 1), per_axis(dilations, axes, 1), pads[:axes], pads[axes:]
    return [Window(*fields) for fields in zip(*columns, strict=True)]


def auto_padded(window: Window, auto_pad: str, facts: Facts) -> Window:
    if auto_pad == "NOTSET":
        return window
    if auto_pad not in ("VALID", *SAME) or (window.before, window.after) != (0, 0):
        raise Unsupported("auto_pad is unknown, or comes with pads")
    if auto_pad == "VALID":
        return window
    needed = (ceil_div(window.extent, window.stride) - 1) * window.stride + window.reach - window.extent
    # Where the window skips elements at the end, ONNX Runtime shifts it and ONNX does not.
    if not (is_nonnegative(window.reach - window.stride + 1) or is_nonnegative(needed + 1)):
        raise Unsupported("automatic padding of a window that is shorter than its stride")
    total = needed if is_nonnegative(window.reach - window.stride) else facts.settle(maximum(needed, 0))
    before = (total + (auto_pad == "SAME_LOWER")) // 2
    return Window(window.extent, window.taps, window.stride, window.dilation, before, total - before)


def require_room(windows: Sequence[Window], facts: Facts) -> None:
    for window in windows:
        complaint = "a window of {} does not fit on an axis of {} with its padding"
        facts.require(at_least(window.room, 0), complaint, window.reach, window.extent)


def in_runs(spots: Iterable[Spot], facts: Facts, longer_than: int = 1) -> list[Spot]:
    """Where the place in an aligned run of the last axis is a constant, whole runs are padded, so they stay runs."""
    *outer, last = spots
    for run in _RUNS if variables(last.position) and (last.below or last.above) else ():
        if run > longer_than and isinstance(last.position % run, int) and facts.decide(divisible(last.extent, run)):
            return [*outer, dataclasses.replace(last, run=run)]
    return [*outer, last]


def padded(at: Callable[[Index], Scalar], spots: Sequence[Spot], fill: Scalar, also: Sequence[Scalar] = ()) -> Scalar:
    """An element of a tensor that is surrounded by `fill`. That is the result too where one of `also` is false."""
    tests = [*(test for spot in spots for test in spot.tests), *also]
    if any(spot.extent == 0 for spot in spots) or any(scalar.is_constant(test, False) for test in tests):
        return fill
    element = at(tuple(spot.nearest for spot in spots))
    unknown = [test for test in tests if not isinstance(test, Constant)]
    return scalar.select(functools.reduce(Scalar.__and__, unknown), element, fill) if unknown else element
