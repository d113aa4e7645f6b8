"""Convolutions, as matrix products whose left operand is gathered from the image."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.anchors import Contraction
from hexopt.expr.facts import ShapeError, at_least, divisible, equal
from hexopt.expr.index import Index, Shape, count, flatten, unflatten
from hexopt.expr.scalar import Scalar
from hexopt.expr.size import Size
from hexopt.ops.halves import in_halves
from hexopt.ops.levels import sums_of
from hexopt.ops.registry import operator
from hexopt.ops.spreading import Spread, spread
from hexopt.ops.tensor import Tensor, Unsupported, pointwise
from hexopt.ops.window import SAME, Window, auto_padded, explicit_windows, in_runs, padded, per_axis, require_room

Image = Callable[[Size, Size, Index, Index], Scalar]  # (group, phase, pixel, term)
Weight = Callable[[Size, Size, Size, Index], Scalar]  # (group, phase, output, term)


@dataclass(eq=False)
class Convolution(Contraction):
    """A product that also gives its operands by pixel and tap, for a schedule that shares them between neighbours."""

    form: "Form"
    image: Image
    weight: Weight


@dataclass(frozen=True)
class Form:
    """What a convolution's indices are made of.

    Each group is a matrix, each pixel a row, each output channel a column, and the depth runs over the terms. A
    transposed convolution has several results for each such pixel, its phases, so that it multiplies no inserted zeros.
    They are matrices of their own, or more columns if all phases read the same inputs.
    """

    groups: int
    inputs: Size  # channels of a group
    outputs: Size
    pixels: Shape  # the number of images, and of places along each axis
    windows: Sequence[Window]
    phases: int = 1
    phases_read_alike: bool = True

    @property
    def terms(self) -> Shape:
        """The taps along each axis, and the input channels."""
        return (*(window.taps for window in self.windows), self.inputs)

    def member(self, group: Size, phase: Size, output: Size, pixel: Sequence[Size]) -> Index:
        row = flatten(pixel, self.pixels)
        if self.phases_read_alike:
            return group, row, phase * self.outputs + output
        return group * self.phases + phase, row, output

    def product(self, dtype: DataType, image: Image, weight: Weight) -> Convolution:
        apart, together = (1, self.phases) if self.phases_read_alike else (self.phases, 1)
        batch, columns = (self.groups, apart), (together, self.outputs)

        def left(matrix: Size, row: Size, k: Size) -> Scalar:
            group, phase = unflatten(matrix, batch)
            return image(group, phase, unflatten(row, self.pixels), unflatten(k, self.terms))

        def right(matrix: Size, k: Size, column: Size) -> Scalar:
            (group, of_matrix), (of_column, output) = unflatten(matrix, batch), unflatten(column, columns)
            return weight(group, of_matrix + of_column, output, unflatten(k, self.terms))

        sizes = count(batch), count(self.pixels), count(columns), count(self.terms)
        return Convolution(dtype, *sizes, left, right, self, image, weight)


@operator("Conv")
@in_halves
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
    inputs, outputs, zero = w.shape[1], w.shape[0] // groups, scalar.constant(0, x.dtype)

    def image(group: Size, phase: Size, pixel: Index, term: Index) -> Scalar:
        spots = in_runs(map(Window.spot, windows, pixel[1:], term), x.facts)
        return padded(lambda at: x.at((pixel[0], group * inputs + term[-1], *at)), spots, zero)

    def weight(group: Size, phase: Size, output: Size, term: Index) -> Scalar:
        return w.at((group * outputs + output, term[-1], *term[:-1]))

    form = Form(groups, inputs, outputs, (x.shape[0], *(window.places for window in windows)), windows)
    sums = sums_of(form.product(x.dtype, image, weight), x.facts)

    def element(index: Index) -> Scalar:
        group, output = unflatten(index[1], (groups, outputs))
        return sums(form.member(group, 0, output, (index[0], *index[2:])))

    return x.like((x.shape[0], w.shape[0], *form.pixels[1:]), element)


@operator("ConvTranspose")
@in_halves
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
    axes = [spread(*settings, auto_pad) for settings in zip(windows, extras, wanted, strict=True)]
    for axis in axes:
        x.facts.require(at_least(axis.length, 1), "the padding leaves nothing of input {}", x.shape)
    for condition in (equal(x.shape[1], w.shape[0]), divisible(w.shape[0], group)):
        x.facts.require(condition, "weights {} in {} groups do not fit input {}", w.shape, group, x.shape)
    return _with_bias(_convolve_transposed(x, w, group, axes), bias)


def _convolve_transposed(x: Tensor, w: Tensor, groups: int, axes: Sequence[Spread]) -> Tensor:
    inputs, outputs = w.shape[0] // groups, w.shape[1]
    strides, zero = [axis.window.stride for axis in axes], scalar.constant(0, x.dtype)

    def image(group: Size, phase: Size, pixel: Index, term: Index) -> Scalar:
        phases = unflatten(phase, strides)
        spots = in_runs(map(Spread.source, axes, pixel[1:], phases, term), x.facts)
        tests = [test for each in map(Spread.tests, axes, phases, term) for test in each]
        return padded(lambda at: x.at((pixel[0], group * inputs + term[-1], *at)), spots, zero, tests)

    def weight(group: Size, phase: Size, output: Size, term: Index) -> Scalar:
        taps = list(map(Spread.tap, axes, unflatten(phase, strides), term))
        return padded(lambda at: w.at((group * inputs + term[-1], output, *at)), taps, zero)

    pixels, windows = (x.shape[0], *(axis.places for axis in axes)), [axis.of_a_phase for axis in axes]
    alike = all(axis.phases_read_alike for axis in axes)
    form = Form(groups, inputs, outputs, pixels, windows, math.prod(strides), alike)
    sums = sums_of(form.product(x.dtype, image, weight), x.facts)

    def element(index: Index) -> Scalar:
        group, output = unflatten(index[1], (groups, outputs))
        places = [at // stride for at, stride in zip(index[2:], strides, strict=True)]
        phase = flatten([at % stride for at, stride in zip(index[2:], strides, strict=True)], strides)
        return sums(form.member(group, phase, output, (index[0], *places)))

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
