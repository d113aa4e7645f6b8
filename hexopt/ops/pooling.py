"""Pools: a maximum, a mean or a norm over each place of a sliding window."""

import functools
import math
from collections.abc import Callable, Sequence

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.anchors import Reduction
from hexopt.expr.facts import ShapeError, at_least
from hexopt.expr.index import Index, count, flatten, unflatten
from hexopt.expr.scalar import Scalar
from hexopt.expr.size import Size, ceil_div, is_nonnegative, maximum, minimum
from hexopt.ops import reduction
from hexopt.ops.elementwise import real
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, Unsupported, pointwise
from hexopt.ops.window import SAME, Spot, Window, auto_padded, explicit_windows, in_runs, padded

# Up to this many taps are written out, so that the pool is an ordinary map with wide accesses.
_MOST_UNROLLED = 27

Ints = Sequence[int] | None
Term = Callable[[Index, Sequence[Spot]], Scalar]  # of a result's index, and of where one tap falls on each axis


class _Pool:
    def __init__(
        self,
        x: Tensor,
        auto_pad: str,
        ceil_mode: int | None,
        dilations: Ints,
        kernel: Sequence[int],
        pads: Ints,
        strides: Ints,
    ) -> None:
        given = explicit_windows(x.shape[2:], kernel, strides, dilations, pads)
        if any(pad >= taps for pad, taps in zip(pads or [0] * len(kernel), [*kernel] * 2, strict=False)):
            raise Unsupported("padding as long as the window")
        if (auto_pad in SAME and max(dilations or [1]) > 1) or (auto_pad == "VALID" and ceil_mode):
            raise Unsupported("automatic padding whose result ONNX and ONNX Runtime size differently")
        self.x, self.kernel = x, kernel
        self.windows = [auto_padded(window, auto_pad, x.facts) for window in given]
        self._axes = [self._slide(window, bool(ceil_mode)) for window in self.windows]
        self.shape = (*x.shape[:2], *(places for places, _ in self._axes))

    def _slide(self, window: Window, rounds_up: bool) -> tuple[Size, bool]:
        """The number of places, and whether the last may reach beyond the padding."""
        facts, stride, room = self.x.facts, window.stride, window.room
        facts.require(at_least(window.extent, 1), "an axis of shape {} is empty", self.x.shape)
        if rounds_up and stride > 1:
            # A place that would start behind the last element is dropped.
            limit = window.before + window.extent
            places, overhangs = ceil_div(minimum(room + stride, limit), stride), True
        elif facts.decide(at_least(room, 0)):
            places, overhangs = window.places, False
        else:
            # ONNX Runtime rounds toward zero, so a window that nearly fits has one place.
            places, overhangs = maximum(room, 0) // stride - maximum(-room, 0) // stride + 1, True
        complaint = "a window of {} does not fit on an axis of {} with its padding"
        facts.require(at_least(places, 0), complaint, window.reach, window.extent)
        return places, overhangs and not is_nonnegative(room - (places - 1) * stride)

    def fold(self, combine: str, dtype: DataType, term: Term) -> Tensor:
        """For each place of the window, `term` of each tap, folded."""
        taps = math.prod(self.kernel)

        def tap(index: Index, k: Size) -> Scalar:
            axes = zip(self.windows, self._axes, index[2:], unflatten(k, self.kernel), strict=True)
            spots = (window.spot(place, tap, overhangs) for window, (_, overhangs), place, tap in axes)
            return term(index, in_runs(spots, self.x.facts, longer_than=self.windows[-1].stride))

        def unrolled(index: Index) -> Scalar:
            return functools.reduce(functools.partial(scalar.apply, combine), (tap(index, k) for k in range(taps)))

        element = unrolled if taps <= _MOST_UNROLLED else Reduction(dtype, combine, self.shape, taps, tap).at
        return Tensor(self.x.facts, dtype, self.shape, element)

    def total(self, x: Tensor) -> Tensor:
        zero = scalar.constant(0, x.dtype)
        return self.fold("add", x.dtype, lambda index, spots: padded(lambda at: x.at((*index[:2], *at)), spots, zero))

    def taps_inside(self, index: Index, with_padding: bool) -> Size:
        """How many taps of a window fall on elements, or on elements and padding."""
        found: Size = 1
        for window, (_, overhangs), place in zip(self.windows, self._axes, index[2:], strict=True):
            first: Size = 0
            start, last = window.position(place, 0), window.taps
            if window.before != 0 and not with_padding:
                first = maximum(ceil_div(-start, window.dilation), 0)
            if overhangs or (window.after != 0 and not with_padding):
                end = window.extent + window.after * with_padding
                last = minimum(ceil_div(end - start, window.dilation), last)
            found *= last - first
        return found


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    auto_pad: str,
    ceil_mode: int | None,
    dilations: Ints,
    kernel_shape: Sequence[int],
    pads: Ints,
    storage_order: int | None,
    strides: Ints,
    outputs: int,
) -> list[Tensor]:
    pool = _Pool(x, auto_pad, ceil_mode, dilations, kernel_shape, pads, strides)
    has_gaps = max(dilations or [1]) > 1
    # A window with gaps may hold only padding, for which ONNX Runtime gives a finite number.
    lowest = (
        scalar.constant(scalar.finite_range(x.dtype)[0], x.dtype) if has_gaps else scalar.neutral("maximum", x.dtype)
    )

    def tap(index: Index, spots: Sequence[Spot]) -> Scalar:
        if has_gaps or spots[-1].run > 1:
            return padded(lambda at: x.at((*index[:2], *at)), spots, lowest)
        # The element nearest to a tap in the padding is under the window too, and repeating it changes no maximum.
        return x.at((*index[:2], *(spot.nearest for spot in spots)))

    y = pool.fold("maximum", x.dtype, tap)
    if outputs == 1:
        return [y]
    if has_gaps and any(window.before != 0 for window in pool.windows):
        raise Unsupported("the indices of a window that may hold only padding")
    return [y, _first_places(pool, y, tap, bool(storage_order))]


def _first_places(pool: _Pool, y: Tensor, tap: Term, column_major: bool) -> Tensor:
    """The offset in the input of the first element of each window that equals its maximum."""
    planes, pixels = pool.x.shape[:2], pool.x.shape[2:]

    def candidate(index: Index, spots: Sequence[Spot]) -> Scalar:
        value, offset = tap(index, spots), flatten([spot.nearest for spot in spots], pixels)
        wins = scalar.test("equal", value, y.at(index)) | ~scalar.test("equal", value, value)
        inside = [test for spot in spots for test in spot.tests]
        last = scalar.from_size(count(pixels) - 1)
        return scalar.select(functools.reduce(Scalar.__and__, inside, wins), scalar.from_size(offset), last)

    firsts = pool.fold("minimum", DataType.INT64, candidate)

    def element(index: Index) -> Scalar:
        first = firsts.at(index)
        if column_major:
            pixel = unflatten(scalar.as_index(first, count(pixels)), pixels)
            first = scalar.from_size(flatten(pixel[::-1], pixels[::-1]))
        return first + scalar.from_size(flatten(index[:2], planes) * count(pixels))

    return firsts.like(y.shape, element)


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    auto_pad: str,
    ceil_mode: int | None,
    count_include_pad: int,
    dilations: Ints,
    kernel_shape: Sequence[int],
    pads: Ints,
    strides: Ints,
) -> Tensor:
    pool = _Pool(x, auto_pad, ceil_mode, dilations, kernel_shape, pads, strides)
    total = pool.total(x)

    def element(index: Index) -> Scalar:
        taps = maximum(pool.taps_inside(index, bool(count_include_pad)), 1)
        return total.at(index) / scalar.cast(scalar.from_size(taps), scalar.computed_as(x.dtype))

    return x.like(pool.shape, element)


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    auto_pad: str,
    ceil_mode: int | None,
    dilations: Ints,
    kernel_shape: Sequence[int],
    p: int,
    pads: Ints,
    strides: Ints,
) -> Tensor:
    return _norm(x, p, _Pool(x, auto_pad, ceil_mode, dilations, kernel_shape, pads, strides).total)


def _norm(x: Tensor, p: int, total: Callable[[Tensor], Tensor]) -> Tensor:
    if p < 1:
        raise Unsupported("a norm of an order below 1")
    if p == 2:
        return pointwise(lambda value: real("sqrt", value), total(reduction.squared(x)))
    sizes = pointwise(lambda value: scalar.apply("absolute", value), x)
    if p == 1:
        return total(sizes)
    powers = pointwise(lambda value: scalar.apply("pow", value, p), sizes)
    return pointwise(lambda value: scalar.apply("pow", value, 1 / p), total(powers))


def _pixel_axes(x: Tensor) -> range:
    if x.rank < 3:
        raise ShapeError("a pool takes a batch of images")
    return range(2, x.rank)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return reduction.mean(x, _pixel_axes(x))


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reduction.reduce("maximum", x, _pixel_axes(x))


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    return _norm(x, p, lambda powers: reduction.total(powers, _pixel_axes(x)))
