"""Layer, RMS and group normalization.

The core is raised first, with a gain of 1. Other rules then move the casts around it, the gain and the bias into it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx_ir import DataType, Value

from hexopt.expr.index import count
from hexopt.graph.edit import is_unshared
from hexopt.passes.composites.formulas import (
    FLOATS,
    Term,
    is_close,
    is_filled_with,
    is_polynomial,
    number,
    operands,
    product_of,
    source,
    terms_of,
)
from hexopt.passes.reshaping import reshaped
from hexopt.rewrite import AnyOf, Builder, Maybe, op, rule

_PRODUCTS = (op.Mul("a", "b"), op.Div("a", "b"))


@dataclass(frozen=True)
class _Norm:
    """`x`, or its distance from its mean, over the root of its mean square. The means are from `axis` on."""

    x: Value
    axis: int
    epsilon: float
    gains: Sequence[Value]  # the other factors of the product


@rule(*_PRODUCTS, opset=17)
def raise_layer_norm(build: Builder) -> Value:
    """(x - mean) / sqrt(variance + epsilon) over the last axes is a LayerNormalization."""
    return _build(build, "LayerNormalization", _standardized(build, product_of(build.result)))


@rule(
    op.Add(op.Mul("x", "factor").unshared(), op.Sub("bias", op.Mul("mean", "factor").unshared()).unshared()), opset=17
)
def raise_distributed_layer_norm(build: Builder, x: Value, mean: Value, factor: Value, bias: Value) -> Value:
    """x * f + (bias - mean * f), where f divides by the deviation, is a LayerNormalization too."""
    variance, epsilon, gains = _divided_by_root(build, product_of(factor))
    axis = _variance_axis(build, variance, x, mean)
    return build.Add(_build(build, "LayerNormalization", _Norm(x, axis, epsilon, gains)), bias)


@rule(*_PRODUCTS, opset=23)
def raise_rms_norm(build: Builder) -> Value:
    """x / sqrt(mean(x * x) + epsilon) over the last axes is an RMSNormalization."""
    power, epsilon, factors = _divided_by_root(build, product_of(build.result))
    squares, axis = _mean(build, product_of(power))
    x = next((each for each in factors if _is_square(build, squares, each)), None)
    if x is None:
        build.decline("what is divided is not what is squared")
    factors.remove(x)
    return _build(build, "RMSNormalization", _Norm(x, axis, epsilon, factors))


_NORM = AnyOf(
    op.LayerNormalization("x", "gain", Maybe("bias"), axis="axis").any_attributes().named("norm").unshared(),
    op.RMSNormalization("x", "gain", axis="axis").any_attributes().named("norm").unshared(),
)


@rule(op.Mul(_NORM, "factor"), opset=17)
def absorb_norm_gain(
    build: Builder, norm: Value, x: Value, gain: Value, bias: Value | None, axis: int, factor: Value
) -> Value:
    """What multiplies a normalization that has no gain of its own becomes its gain."""
    build.require(is_filled_with(build, gain, 1), "it has a gain")
    build.require(bias is None or is_filled_with(build, bias, 0), "it has a bias")
    return build.like(norm, x, _per_feature(build, factor, x, axis))


@rule(op.Add(_NORM, "term"), opset=17)
def absorb_norm_bias(
    build: Builder, norm: Value, x: Value, gain: Value, bias: Value | None, axis: int, term: Value
) -> Value:
    """What is added to a LayerNormalization that has no bias of its own becomes its bias."""
    build.require(source(norm, "LayerNormalization"), "the operator takes no bias")
    build.require(bias is None or is_filled_with(build, bias, 0), "it has a bias")
    return build.like(norm, x, gain, _per_feature(build, term, x, axis))


@rule(op.Cast(_NORM, to=int(DataType.FLOAT16)), opset=17)
def absorb_norm_casts(build: Builder, norm: Value, x: Value, gain: Value, bias: Value | None) -> Value:
    """A normalization of float16 computes in float32 by itself, so it needs no casts around it."""
    build.require(build.dtype(x) == build.parameter(norm, "stash_type") == DataType.FLOAT, "it is not in float32")
    return build.like(norm, *(_narrowed(build, each) for each in (x, gain, bias) if each is not None))


@rule(
    op.Add(op.Mul(op.Reshape("groups", "shape").any_attributes().named("whole").unshared(), "gain").unshared(), "bias"),
    opset=21,
    target="onnx",
)
def raise_group_norm(build: Builder, groups: Value, whole: Value, gain: Value, bias: Value) -> Value:
    """Channels normalized in groups, then scaled and shifted one by one, are a GroupNormalization."""
    norm, shape = _plain_norm(build, groups), build.shape(whole)
    build.require(len(shape) > 2 and build.shape(build.result) == shape, "it is not a batch of images")
    build.require(is_unshared(groups) and build.dtype(whole) in FLOATS, "the groups are shared, or of another type")
    rows, (batch, channels, *space) = build.shape(groups)[: norm.axis], shape
    build.require(len(rows) == 2 and rows[0] == batch, "the statistics are not per image and group")
    divides = isinstance(channels, int) and isinstance(rows[1], int) and rows[1] and channels % rows[1] == 0
    build.require(divides, "the groups are not made of whole channels")
    for each in (gain, bias):
        padded = (1,) * (len(shape) - len(build.shape(each))) + build.shape(each)
        build.require(padded == (1, channels, *[1] * len(space)), "the gain or the bias is not per channel")
    x = source(norm.x, "Reshape") or norm.x
    return build.GroupNormalization(
        reshaped(build, x, shape),
        *(reshaped(build, each, [channels]) for each in (gain, bias)),
        num_groups=rows[1],
        epsilon=norm.epsilon,
    )


def _plain_norm(build: Builder, value: Value) -> _Norm:
    """Standardization with no gain and no bias, in any of its three spellings."""
    if (x := source(value, "InstanceNormalization", "LayerNormalization")) is None:
        norm = _standardized(build, product_of(value))
        build.require(not norm.gains, "the groups have a gain")
        return norm
    node, (_, gain, *bias) = value.producer(), operands(value)
    build.require(node is not None and node.outputs[0] is value, "it is a statistic")
    plain = is_filled_with(build, gain, 1) and all(is_filled_with(build, each, 0) for each in bias)
    build.require(plain, "the groups have a gain or a bias")
    axis = 2 if source(value, "InstanceNormalization") else build.parameter(value, "axis") % len(build.shape(x))
    return _Norm(x, axis, build.parameter(value, "epsilon"), ())


def _standardized(build: Builder, product: Term) -> _Norm:
    variance, epsilon, factors = _divided_by_root(build, product)
    centred = next((each for each in factors if source(each, "Sub")), None)
    if centred is None:
        build.decline("no mean is subtracted")
    factors.remove(centred)
    x, mean = operands(centred)
    return _Norm(x, _variance_axis(build, variance, x, mean), epsilon, factors)


def _divided_by_root(build: Builder, product: Term) -> tuple[Value, float, list[Value]]:
    """The s, epsilon and factors for which a product is that of those factors over sqrt(s + epsilon)."""
    roots = [factor for factor in product.factors if factor.exponent != 1]
    build.require(len(roots) == 1 and roots[0].exponent == -0.5, "it does not divide by one square root")
    build.require(product.coefficient == 1, "it is also scaled by a number")
    radicand, factors = roots[0].value, [value for value, exponent in product.factors if exponent == 1]
    if source(radicand, "Add") is not None:
        for statistic, other in (operands(radicand), operands(radicand)[::-1]):
            if (epsilon := number(other)) is not None and epsilon >= 0:
                return statistic, epsilon, factors
    return radicand, 0.0, factors


def _mean(build: Builder, term: Term) -> tuple[Value, int]:
    """What a term is the mean of, and the first of the axes, which must be the last ones."""
    build.require(len(term.factors) == 1 and term.factors[0].exponent == 1, "a statistic is not a mean")
    reduced = term.factors[0].value
    x = source(reduced, "ReduceMean", "ReduceSum") or build.decline("a statistic is not a mean")
    shape, axes = build.shape(x), build.parameter(reduced, "axes")
    build.require(shape and axes and build.parameter(reduced, "keepdims"), "a mean does not keep the axes")
    first = len(shape) - len(axes)
    build.require(sorted(axis % len(shape) for axis in axes) == [*range(first, len(shape))], "not the last axes")
    summed = count(shape[first:]) if source(reduced, "ReduceSum") else 1
    is_mean = isinstance(summed, int) and is_close(term.coefficient * summed, 1, build.dtype(x))
    build.require(is_mean, "a sum is not divided by the number of its terms")
    return x, first


def _is_square(build: Builder, square: Value, x: Value) -> bool:
    return is_polynomial(terms_of(square), {(x, x): 1}, build.dtype(x))


def _variance_axis(build: Builder, variance: Value, x: Value, mean: Value) -> int:
    """Proves that these are the statistics of `x`, and gives the first axis that they are taken over."""
    averaged, axis = _mean(build, product_of(mean))
    build.require(averaged is x, "the mean is that of another tensor")
    bounded = [each for each in operands(variance) if number(each) != 0]
    if source(variance, "Max") and len(bounded) == 1:  # rounding can make a difference of means negative
        variance = bounded[0]
    power, *corrections = terms_of(variance)
    squares, other_axis = _mean(build, power)
    build.require(other_axis == axis, "the mean and the variance are over different axes")
    if corrections:
        is_variance = is_polynomial(corrections, {(mean, mean): -1}, build.dtype(x)) and _is_square(build, squares, x)
    else:
        distances = (each for each in operands(squares) if source(each, "Sub") and operands(each) == [x, mean])
        is_variance = any(_is_square(build, squares, each) for each in distances)
    build.require(is_variance, "the divisor is not the standard deviation")
    return axis


def _build(build: Builder, op_type: str, norm: _Norm) -> Value:
    dtype, shape = build.dtype(norm.x), build.shape(norm.x)
    build.require(dtype in FLOATS, "it is neither float32 nor float16")
    build.require(len(shape) == len(build.shape(build.result)), "an operand adds an axis")
    features = shape[norm.axis :]
    build.require(all(isinstance(size, int) and size for size in features), "the normalized axes are dynamic or empty")
    # Not a constant, which would stay in the file if there turns out to be no gain.
    ones = build.Expand(build.constant(1, dtype), features)
    (y,) = build.node(op_type, norm.x, ones, axis=norm.axis - len(shape), epsilon=norm.epsilon)
    for gain in norm.gains:
        y = build.Mul(y, gain)
    return y


def _per_feature(build: Builder, value: Value, x: Value, axis: int) -> Value:
    """`value` in the shape of the normalized axes, if it has one element for each position in them."""
    shape, features = build.shape(value), build.shape(x)[axis:]
    padded = (1,) * (len(shape) - len(features)) + features
    build.require(shape == padded and len(shape) <= len(build.shape(x)), "it does not have the normalized shape")
    build.require(build.dtype(value) == build.dtype(x), "it has another type than the input")
    return reshaped(build, value, features)


def _narrowed(build: Builder, value: Value) -> Value:
    """The float16 tensor that a float32 one is equal to."""
    if (narrow := source(value, "Cast")) is not None and build.dtype(narrow) == DataType.FLOAT16:
        return narrow
    if (repeated := source(value, "Expand")) is not None:
        return build.Expand(_narrowed(build, repeated), operands(value)[1])
    with np.errstate(over="ignore"):
        rounded = build.array(value).astype(np.float16)
    build.require(np.array_equal(rounded, build.array(value)), f"{value.name!r} does not fit float16")
    return build.constant(rounded)
