"""Convolutions, as matrix products whose left operand is gathered from the image."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from hexopt.expr import scalar
from hexopt.expr.anchors import Contraction
from hexopt.expr.facts import ShapeError, at_least, divisible, equal
from hexopt.expr.index import Index, count, flatten, unflatten
from hexopt.expr.scalar import Scalar
from hexopt.expr.size import Size, ceil_div, is_nonnegative, maximum
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, Unsupported, pointwise
from hexopt.ops.window import SAME, Spot, Window, auto_padded, explicit_windows, padded, per_axis, require_room


@operator("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    auto_pad: str,
    dilations: Sequence[int] | None,
    group: int,
    kernel_shape: Sequence[int] | None,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
) -> Tensor:
    given = explicit_windows(x.shape[2:], _kernel(w, kernel_shape, group), strides, dilations, pads)
    windows = [auto_padded(window, auto_pad, x.facts) for window in given]
    require_room(windows, x.facts)
    for condition in (equal(x.shape[1], w.shape[1] * group), divisible(w.shape[0], group)):
        x.facts.require(condition, "weights {} in {} groups do not fit input {}", w.shape, group, x.shape)
    return _with_bias(_convolve(x, w, group, windows), bias)


def _convolve(x: Tensor, w: Tensor, groups: int, windows: Sequence[Window]) -> Tensor:
    """A row is a pixel of an image, a column an output channel, and the depth a tap and an input channel."""
    inputs, outputs = w.shape[1], w.shape[0] // groups
    rows, depth = (x.shape[0], *(window.places for window in windows)), (*w.shape[2:], inputs)
    zero = scalar.constant(0, x.dtype)

    def left(group: Size, row: Size, k: Size) -> Scalar:
        (image, *places), (*taps, channel) = unflatten(row, rows), unflatten(k, depth)
        spots = list(map(Window.spot, windows, places, taps))
        return padded(lambda pixel: x.at((image, group * inputs + channel, *pixel)), spots, zero)

    def right(group: Size, k: Size, column: Size) -> Scalar:
        *taps, channel = unflatten(k, depth)
        return w.at((group * outputs + column, channel, *taps))

    product = Contraction(x.dtype, groups, count(rows), outputs, count(depth), left, right)

    def element(index: Index) -> Scalar:
        image, channel, *places = index
        group, column = unflatten(channel, (groups, outputs))
        return product.at((group, flatten((image, *places), rows), column))

    return x.like((rows[0], w.shape[0], *rows[1:]), element)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    auto_pad: str,
    dilations: Sequence[int] | None,
    group: int,
    kernel_shape: Sequence[int] | None,
    output_padding: Sequence[int] | None,
    output_shape: Sequence[int] | None,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
) -> Tensor:
    windows = explicit_windows(x.shape[2:], _kernel(w, kernel_shape, group), strides, dilations, pads)
    if auto_pad not in ("NOTSET", "VALID", *SAME) or (auto_pad != "NOTSET" and any(pads or ())):
        raise Unsupported("auto_pad is unknown, or comes with pads")
    extras = per_axis(output_padding, len(windows), 0)
    wanted = per_axis(output_shape, len(windows), 0) if output_shape else [None] * len(windows)
    axes = [_spread(*settings, auto_pad) for settings in zip(windows, extras, wanted, strict=True)]
    for axis in axes:
        x.facts.require(at_least(axis.length, 1), "the padding leaves nothing of input {}", x.shape)
    for condition in (equal(x.shape[1], w.shape[0]), divisible(w.shape[0], group)):
        x.facts.require(condition, "weights {} in {} groups do not fit input {}", w.shape, group, x.shape)
    return _with_bias(_convolve_transposed(x, w, group, axes), bias)


@dataclass(frozen=True)
class _Spread:
    """An axis of a transposed convolution.

    Output `place * stride + phase` gets only every `period`th tap, so each phase is a small ordinary convolution.
    """

    window: Window  # whose extent is the input's, and whose padding is cut from the output
    length: Size

    @property
    def places(self) -> Size:
        return ceil_div(self.length, self.window.stride)

    @property
    def period(self) -> int:
        return self.window.stride // math.gcd(self.window.stride, self.window.dilation)

    @property
    def steps(self) -> Size:
        return ceil_div(self.window.taps, self.period)

    @property
    def phases_read_alike(self) -> bool:
        window = self.window
        even = window.taps % window.stride == 0 and window.before % window.stride == 0
        return window.stride == 1 or (even and window.dilation == 1)

    def tap(self, phase: Size, step: Size) -> Spot:
        return Spot(self._first_tap(phase) + step * self.period, self.window.taps, below=False)

    def source(self, place: Size, phase: Size, step: Size) -> Spot:
        window, shifted = self.window, phase + self.window.before
        behind = (shifted % window.stride - self._first_tap(phase) * window.dilation) // window.stride
        apart = self.period * window.dilation // window.stride
        return Spot(place + shifted // window.stride + behind - step * apart, window.extent)

    def tests(self, phase: Size, step: Size) -> list[Scalar]:
        """Whether the tap exists, and falls on this phase."""
        missed = (phase + self.window.before) % (self.window.stride // self.period)
        return [*self.tap(phase, step).tests, scalar.is_below(missed, 1)]

    def _first_tap(self, phase: Size) -> Size:
        common = self.window.stride // self.period
        inverse = pow(self.window.dilation // common, -1, self.period)
        return (phase + self.window.before) // common * inverse % self.period


def _spread(window: Window, extra: int, wanted: Size | None, auto_pad: str) -> _Spread:
    whole = (window.extent - 1) * window.stride + window.reach + extra
    if wanted is None and auto_pad in SAME:
        if not is_nonnegative(whole - (wanted := window.extent * window.stride)):
            raise Unsupported("automatic padding whose result ONNX and ONNX Runtime size differently")
    elif wanted is None:
        return _Spread(window, whole - window.before - window.after)
    cut = maximum(whole - wanted, 0)
    before = (cut + (auto_pad != "SAME_UPPER")) // 2
    return _Spread(dataclasses.replace(window, before=before, after=cut - before), wanted)


def _convolve_transposed(x: Tensor, w: Tensor, groups: int, axes: Sequence[_Spread]) -> Tensor:
    """Each phase is a product of its own, or more columns of one product if all phases read the same inputs."""
    inputs, outputs = w.shape[0] // groups, w.shape[1]
    strides, ones = [axis.window.stride for axis in axes], [1] * len(axes)
    alike = all(axis.phases_read_alike for axis in axes)
    batch, columns = (groups, *(ones if alike else strides)), (*(strides if alike else ones), outputs)
    rows, depth = (x.shape[0], *(axis.places for axis in axes)), (*(axis.steps for axis in axes), inputs)
    zero = scalar.constant(0, x.dtype)

    def left(matrix: Size, row: Size, k: Size) -> Scalar:
        (group, *phases), (image, *places) = unflatten(matrix, batch), unflatten(row, rows)
        *steps, channel = unflatten(k, depth)
        spots = list(map(_Spread.source, axes, places, phases, steps))
        tests = [test for each in map(_Spread.tests, axes, phases, steps) for test in each]
        return padded(lambda pixel: x.at((image, group * inputs + channel, *pixel)), spots, zero, tests)

    def right(matrix: Size, k: Size, column: Size) -> Scalar:
        (group, *in_batch), (*in_columns, output) = unflatten(matrix, batch), unflatten(column, columns)
        *steps, channel = unflatten(k, depth)
        taps = list(map(_Spread.tap, axes, in_columns if alike else in_batch, steps))
        return padded(lambda tap: w.at((group * inputs + channel, output, *tap)), taps, zero)

    product = Contraction(x.dtype, count(batch), count(rows), count(columns), count(depth), left, right)

    def element(index: Index) -> Scalar:
        image, channel, *pixel = index
        group, output = unflatten(channel, (groups, outputs))
        row = flatten((image, *(at // stride for at, stride in zip(pixel, strides, strict=True))), rows)
        phase = flatten([at % stride for at, stride in zip(pixel, strides, strict=True)], strides)
        if alike:
            return product.at((group, row, phase * outputs + output))
        return product.at((group * count(strides) + phase, row, output))

    return x.like((x.shape[0], groups * outputs, *(axis.length for axis in axes)), element)


def _kernel(w: Tensor, kernel_shape: Sequence[int] | None, groups: int) -> Sequence[Size]:
    kernel = w.shape[2:]
    if groups < 1 or (kernel_shape and len(kernel_shape) != len(kernel)):
        raise ShapeError("the group or the kernel's shape does not fit the weights")
    for taps, declared in zip(kernel, kernel_shape or kernel, strict=True):
        for condition in (equal(taps, declared), at_least(taps, 1)):
            w.facts.require(condition, "weights {} do not hold the kernel", w.shape)
    return kernel


def _with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    if bias.rank != 1:
        raise ShapeError("a bias is a vector")
    y.facts.require(equal(bias.length, y.shape[1]), "bias {} does not fit output {}", bias.shape, y.shape)
    return pointwise(Scalar.__add__, y, bias.view(y.shape, lambda index: index[1:2]))
