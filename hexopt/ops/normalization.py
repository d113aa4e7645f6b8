"""Softmaxes and norms, as expansions into reductions and elementwise arithmetic."""

from collections.abc import Collection

from hexopt.expr import scalar
from hexopt.expr.scalar import Scalar
from hexopt.ops.elementwise import real
from hexopt.ops.reduction import Reduction, mean, reduce, squared, total
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, pointwise


def _below_peak(x: Tensor, axes: Collection[int]) -> tuple[Tensor, Tensor]:
    """`x` less its maximum, and the exponential of that, which cannot overflow."""
    shifted = pointwise(Scalar.__sub__, x, reduce("maximum", x, axes))
    return shifted, pointwise(lambda value: real("exp", value), shifted)


def softmax(x: Tensor, axes: Collection[int]) -> Tensor:
    _, weights = _below_peak(x, axes)
    return pointwise(lambda weight, whole: weight * (1 / whole), weights, total(weights, axes))


def log_softmax(x: Tensor, axes: Collection[int]) -> Tensor:
    shifted, weights = _below_peak(x, axes)
    return pointwise(lambda value, whole: value - real("log", whole), shifted, total(weights, axes))


def _axes_from(x: Tensor, axis: int) -> range:
    return range(x.axis(axis), x.rank)


def _register(op_type: str, expansion: Reduction) -> None:
    operator(op_type)(lambda x, *, axis: expansion(x, _axes_from(x, axis)))
    operator(op_type, since=13)(lambda x, *, axis: expansion(x, [x.axis(axis)]))


_register("Softmax", softmax)
_register("LogSoftmax", log_softmax)


@operator("RMSNormalization")
def rms_normalization(x: Tensor, scale: Tensor, *, axis: int, epsilon: float) -> Tensor:
    def normalize(value: Scalar, power: Scalar, gain: Scalar) -> Scalar:
        return scalar.cast(value * (1 / real("sqrt", power + epsilon)), gain.dtype) * gain

    result = pointwise(normalize, x, mean(squared(x), _axes_from(x, axis)), scale.broadcast_to(x.shape))
    return scale.like(result.shape, result.at)


@operator("LayerNormalization")
def layer_normalization(x: Tensor, scale: Tensor, bias: Tensor | None, *, axis: int, epsilon: float) -> Tensor:
    centred = pointwise(Scalar.__sub__, x, mean(x, _axes_from(x, axis)))
    scaled = rms_normalization(centred, scale, axis=axis, epsilon=epsilon)
    return scaled if bias is None else pointwise(Scalar.__add__, scaled, bias.broadcast_to(x.shape))
