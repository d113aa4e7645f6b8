"""The operators that multiply bytes. They are spelled as the products that `levels.py` recognizes."""

from collections.abc import Sequence

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.facts import ShapeError, equal
from hexopt.ops.contraction import matmul
from hexopt.ops.convolution import conv
from hexopt.ops.levels import BYTES, distance
from hexopt.ops.quantization import dequantized, quantized
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, Unsupported, pointwise


def _along(parameter: Tensor, x: Tensor, axis: int | None) -> Tensor:
    """A scale or a zero point for each element of `x`. A vector runs along `axis`, if there may be one."""
    if parameter.rank > 1 and axis is not None:
        return parameter.broadcast_to(x.shape)
    if parameter.rank == 0 or axis is None or x.rank < 2:
        x.facts.require(equal(parameter.length, 1), "shape {} is not one scale or zero point", parameter.shape)
        return parameter.reshape(()).broadcast_to(x.shape)
    return parameter.reshape((*parameter.shape, *[1] * (x.rank - x.axis(axis) - 1))).broadcast_to(x.shape)


def _zero_point(x: Tensor, zero: Tensor | None, axis: int | None) -> Tensor:
    if x.dtype not in BYTES:
        raise Unsupported(f"a quantized product of {x.dtype}")
    if zero is not None and zero.dtype != x.dtype:
        raise ShapeError(f"a zero point of {zero.dtype} does not fit a tensor of {x.dtype}")
    return _along(zero or Tensor.literal(x.facts, x.dtype, (), [0]), x, axis)


def _distances(x: Tensor, zero: Tensor | None, axis: int | None) -> Tensor:
    return pointwise(distance, x, _zero_point(x, zero, axis))


def _floats(x: Tensor, scale: Tensor, zero: Tensor, axis: int | None) -> Tensor:
    return dequantized(x, _along(scale, x, axis), _zero_point(x, zero, axis))


def _bytes(y: Tensor, scale: Tensor, zero: Tensor, axis: int | None) -> Tensor:
    if zero.dtype not in BYTES:
        raise Unsupported(f"a quantized product to {zero.dtype}")
    return quantized(y, _along(scale, y, axis), _along(zero, y, axis))


@operator("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    return matmul(_distances(a, a_zero, -2), _distances(b, b_zero, -1))


@operator("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    y = matmul(_floats(a, a_scale, a_zero, -2), _floats(b, b_scale, b_zero, -1))
    return _bytes(y, y_scale, y_zero, -2)


@operator("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None,
    w_zero: Tensor | None,
    *,
    auto_pad: str,
    dilations: Sequence[int] | None,
    group: int,
    kernel_shape: Sequence[int] | None,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
) -> Tensor:
    return conv(
        _distances(x, x_zero, None),
        _distances(w, w_zero, 0),
        None,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )


@operator("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None,
    *,
    auto_pad: str,
    dilations: Sequence[int] | None,
    group: int,
    kernel_shape: Sequence[int] | None,
    pads: Sequence[int] | None,
    strides: Sequence[int] | None,
) -> Tensor:
    if bias is not None:
        steps = _along(x_scale, bias, None), w_scale.broadcast_to(bias.shape)
        bias = pointwise(lambda level, a, b: scalar.cast(level, DataType.FLOAT) * (a * b), bias, *steps)
    y = conv(
        _floats(x, x_scale, x_zero, None),
        _floats(w, w_scale, w_zero, 0),
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _bytes(y, y_scale, y_zero, None)
