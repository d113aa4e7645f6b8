"""Softmaxes and norms, as expansions into reductions and elementwise arithmetic."""

import functools
import math
from collections.abc import Collection, Sequence

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.facts import ShapeError, divisible, equal
from hexopt.expr.index import Index, count
from hexopt.expr.scalar import Scalar, apply, select, test
from hexopt.ops.elementwise import cast, real
from hexopt.ops.padding import bordered
from hexopt.ops.reduction import OverAxes, mean, reduce, squared, total
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, Unsupported, pointwise, replaced

_WIDEST_WINDOW = 64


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


def _stashed(x: Tensor, stash_type: int | None) -> Tensor:
    """Arithmetic is in at least float32 anyway, so only a wider type makes a difference."""
    return cast(x, to=stash_type) if stash_type == DataType.DOUBLE else x


def _inverse_root(power: Tensor, epsilon: float) -> Tensor:
    return pointwise(lambda value: 1 / real("sqrt", value + epsilon), power)


def _moments(x: Tensor, axes: Collection[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, `x` less the mean, and the variance."""
    centre = mean(x, axes)
    centred = pointwise(Scalar.__sub__, x, centre)
    return centre, centred, mean(squared(centred), axes)


def _computed_like(x: Tensor, other: Tensor) -> Tensor:
    """`x` for arithmetic with `other`, with no rounding to half precision."""
    return other.like(x.shape, lambda index: scalar.cast(x.at(index), scalar.computed_as(other.dtype)))


def _affine(x: Tensor, factor: Tensor, gain: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x * factor * gain + bias`, in the type of `gain`."""
    normalized = _computed_like(pointwise(Scalar.__mul__, x, factor), gain)
    y = pointwise(Scalar.__mul__, normalized, gain.broadcast_to(x.shape))
    return y if bias is None else pointwise(Scalar.__add__, y, bias.broadcast_to(x.shape))


def _by_channel(parameter: Tensor, x: Tensor) -> Tensor:
    channels = x.shape[1] if x.rank > 1 else 1
    x.facts.require(
        equal(parameter.length, channels), "shape {} does not fit the channels of {}", parameter.shape, x.shape
    )
    return _computed_like(parameter, x).reshape((channels, *[1] * (x.rank - 2)))


@operator("RMSNormalization")
def rms_normalization(x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: int) -> Tensor:
    x = _stashed(x, stash_type)
    return _affine(x, _inverse_root(mean(squared(x), _axes_from(x, axis)), epsilon), scale)


@operator("LayerNormalization")
def layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None, *, axis: int, epsilon: float, stash_type: int, outputs: int
) -> list[Tensor]:
    if scale.dtype != x.dtype:
        raise Unsupported("a scale of another type than the input")
    centre, centred, variance = _moments(_stashed(x, stash_type), _axes_from(x, axis))
    inverse = _inverse_root(variance, epsilon)
    return [_affine(centred, inverse, scale, bias), cast(centre, to=stash_type), cast(inverse, to=stash_type)][:outputs]


@operator("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    old_mean: Tensor,
    old_variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int | None,
) -> list[Tensor]:
    gain, shift, centre, variance = (_by_channel(each, x) for each in (scale, bias, old_mean, old_variance))
    if not training_mode:
        return [_affine(pointwise(Scalar.__sub__, x, centre), _inverse_root(variance, epsilon), gain, shift)]

    def running(old: Tensor, new: Tensor) -> Tensor:
        return pointwise(
            lambda a, b: a * momentum + b * (1 - momentum), old, _computed_like(new, old).reshape(old.shape)
        )

    centre, centred, variance = _moments(x, {*range(x.rank)} - {1})
    y = _affine(centred, _inverse_root(variance, epsilon), gain, shift)
    return [y, running(old_mean, centre), running(old_variance, variance)]


@operator("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    _, centred, variance = _moments(x, _axes_from(x, 2))
    return _affine(centred, _inverse_root(variance, epsilon), _by_channel(scale, x), _by_channel(bias, x))


def _grouped(x: Tensor, groups: int) -> Tensor:
    """`x` as [batch, group, element]."""
    if groups < 1:
        raise ShapeError("there are no groups")
    x.facts.require(divisible(x.shape[x.axis(1)], groups), "shape {} cannot be split into {} groups", x.shape, groups)
    return x.reshape((x.shape[0], groups, x.shape[1] // groups * count(x.shape[2:])))


@operator("GroupNormalization")
def group_normalization_by_group(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int) -> Tensor:
    return instance_normalization(_grouped(x, num_groups), scale, bias, epsilon=epsilon).reshape(x.shape)


@operator("GroupNormalization", since=21)
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int, stash_type: int
) -> Tensor:
    _, centred, variance = _moments(_grouped(_stashed(x, stash_type), num_groups), [2])
    inverse = _inverse_root(variance, epsilon).broadcast_to(centred.shape)
    return _affine(centred.reshape(x.shape), inverse.reshape(x.shape), _by_channel(scale, x), _by_channel(bias, x))


@operator("MeanVarianceNormalization")
def mean_variance_normalization(x: Tensor, *, axes: Sequence[int], epsilon: float | None) -> Tensor:
    """Until opset 29 makes it an attribute, ONNX Runtime adds no epsilon."""
    if not axes:
        raise Unsupported("MeanVarianceNormalization with empty axes")
    _, centred, variance = _moments(x, set(map(x.axis, axes)))
    return pointwise(lambda value, power: value / (real("sqrt", power) + (epsilon or 0)), centred, variance)


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int, p: int) -> Tensor:
    if p not in (1, 2):
        raise Unsupported(f"a norm of order {p}")
    power = total(squared(x) if p == 2 else pointwise(lambda value: apply("absolute", value), x), [x.axis(axis)])
    norm = pointwise(lambda value: real("sqrt", value), power) if p == 2 else power
    return pointwise(lambda value, length: select(test("equal", length, 0), 0, value / length), x, norm)


@operator("LRN")
def local_response_normalization(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    if not 1 <= size <= _WIDEST_WINDOW:
        raise Unsupported(f"a window of {size} channels")
    squares = bordered(squared(x), {x.axis(1): ((size - 1) // 2, size // 2)}, lambda: scalar.constant(0, x.dtype))

    def element(index: Index) -> Scalar:
        # Written out, so that neighbouring threads read neighbouring elements.
        power = functools.reduce(Scalar.__add__, (squares.at(replaced(index, 1, index[1] + k)) for k in range(size)))
        return x.at(index) / apply("pow", power * (alpha / size) + bias, beta)

    return x.like(x.shape, element)
