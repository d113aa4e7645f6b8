"""Softmaxes and norms, as expansions into reductions and elementwise arithmetic."""

import math
from collections.abc import Collection

from onnx_ir import DataType

from hexopt.expr.scalar import Scalar, select, test
from hexopt.ops.elementwise import cast, real
from hexopt.ops.reduction import OverAxes, mean, reduce, squared, total
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, Unsupported, pointwise


def _below_peak(x: Tensor, axes: Collection[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The maximum, `x` less the maximum, and the exponential of that, which cannot overflow."""
    peak = reduce("maximum", x, axes)
    shifted = pointwise(Scalar.__sub__, x, peak)
    return peak, shifted, pointwise(lambda value: real("exp", value), shifted)


def softmax(x: Tensor, axes: Collection[int], *, guarded: bool = False) -> Tensor:
    """A row that is -inf throughout gives NaN, or 0 if it is `guarded`."""
    peak, _, weights = _below_peak(x, axes)
    shares = pointwise(lambda weight, whole: weight * (1 / whole), weights, total(weights, axes))
    if not guarded:
        return shares
    return pointwise(lambda share, most: select(test("equal", most, -math.inf), 0, share), shares, peak)


def log_softmax(x: Tensor, axes: Collection[int]) -> Tensor:
    _, shifted, weights = _below_peak(x, axes)
    return pointwise(lambda value, whole: value - real("log", whole), shifted, total(weights, axes))


def _axes_from(x: Tensor, axis: int) -> range:
    return range(x.axis(axis), x.rank)


def _register(op_type: str, expansion: OverAxes) -> None:
    operator(op_type)(lambda x, *, axis: expansion(x, _axes_from(x, axis)))
    operator(op_type, since=13)(lambda x, *, axis: expansion(x, [x.axis(axis)]))


_register("Softmax", softmax)
_register("LogSoftmax", log_softmax)


def _inverse_rms(x: Tensor, axis: int, epsilon: float) -> Tensor:
    return pointwise(lambda power: 1 / real("sqrt", power + epsilon), mean(squared(x), _axes_from(x, axis)))


def _scaled(x: Tensor, factor: Tensor, gain: Tensor) -> Tensor:
    if gain.dtype != x.dtype:
        raise Unsupported("a scale of another type than the input")
    return pointwise(lambda a, b, c: a * b * c, x, factor, gain.broadcast_to(x.shape))


@operator("RMSNormalization")
def rms_normalization(x: Tensor, scale: Tensor, *, axis: int, epsilon: float) -> Tensor:
    return _scaled(x, _inverse_rms(x, axis, epsilon), scale)


@operator("LayerNormalization")
def layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None, *, axis: int, epsilon: float, outputs: int
) -> list[Tensor]:
    centre = mean(x, _axes_from(x, axis))
    centred = pointwise(Scalar.__sub__, x, centre)
    inverse = _inverse_rms(centred, axis, epsilon)
    y = _scaled(centred, inverse, scale)
    if bias is not None:
        y = pointwise(Scalar.__add__, y, bias.broadcast_to(x.shape))
    return [y, cast(centre, to=DataType.FLOAT), cast(inverse, to=DataType.FLOAT)][:outputs]
