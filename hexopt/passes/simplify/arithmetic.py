"""Identities of arithmetic. None changes a result by more than rounding, not even for a NaN or an infinity."""

import math

import numpy as np
from onnx_ir import DataType, Value

from hexopt.graph.edit import is_used_once
from hexopt.passes.families import one_of
from hexopt.rewrite import AnyOf, Builder, Const, Maybe, Var, op, rule

_FLOATS = (DataType.FLOAT, DataType.DOUBLE)
# ONNX Runtime has every arithmetic operator for these, at every opset.
_COMMON = (*_FLOATS, DataType.INT32, DataType.INT64)
_ROUNDINGS = ("Ceil", "Floor", "Round")


@rule(op.Neg(op.Neg("x")), op.Not(op.Not("x")), op.BitwiseNot(op.BitwiseNot("x")))
def cancel_negations(build: Builder, x: Value) -> Value:
    """Negating twice does nothing."""
    return x


@rule(
    op.Relu(op.Relu("x").named("settled")),
    op.Abs(one_of(["Abs", "Relu"], "x", name="settled")),
    op.Relu(one_of(["Abs", "Exp", "Sigmoid"], Var("x", dtype=_FLOATS), name="settled")),
    op.Sign(op.Sign("x").named("settled")),
    one_of(_ROUNDINGS, one_of(_ROUNDINGS, "x", name="settled")),
)
def drop_repeated(build: Builder, settled: Value) -> Value:
    """Relu or Abs of what is not negative, and rounding of what is rounded, do nothing."""
    return settled


@rule(op.Abs(op.Neg("x")))
def drop_negation_in_abs(build: Builder, x: Value) -> Value:
    """The magnitude of -x is that of x."""
    return build.Abs(x)


_NEGATED = op.Neg(Var("y", dtype=_COMMON)).unshared()


@rule(op.Add("x", _NEGATED), op.Sub("x", _NEGATED).named("difference"), opset=7)
def absorb_negation(build: Builder, x: Value, y: Value, difference: Value | None) -> Value:
    """x + -y is x - y, and x - -y is x + y."""
    return build.Sub(x, y) if difference is None else build.Add(x, y)


_INNER_CLIP = op.Clip(Var("x", dtype=_FLOATS), Maybe("a"), Maybe("b")).any_attributes().named("inner").unshared()
_INNER_RELU = op.Relu(Var("x", dtype=_FLOATS)).named("inner").unshared()


@rule(op.Clip(AnyOf(_INNER_CLIP, _INNER_RELU), Maybe("c"), Maybe("d")).any_attributes(), op.Relu(_INNER_CLIP), opset=7)
def merge_clips(build: Builder, x: Value, inner: Value) -> Value:
    """A Clip or Relu of a Clip or Relu is one Clip."""
    low, high = np.clip(_limits(build, inner), *_limits(build, build.result)).tolist()
    if build.opset >= 11:
        low, high = (build.constant(limit, build.dtype(x)) for limit in (low, high))
    return build.Clip(x, min=low, max=high)


def _limits(build: Builder, clipped: Value) -> tuple[float, float]:
    if (node := clipped.producer()) and node.op_type == "Relu":
        return 0.0, math.inf
    # An omitted limit is the largest finite number, and so does clip an infinity.
    largest = float(np.finfo(build.dtype(clipped).numpy()).max)
    given = build.parameter(clipped, "min"), build.parameter(clipped, "max")
    low, high = (float(np.ravel(g)[0]) if g is not None else d for g, d in zip(given, (-largest, largest), strict=True))
    build.require(low <= high, "the limits are crossed")
    return low, high


@rule(op.Mul(op.Mul("x", Const("a", dtype=_COMMON)).unshared(), Const("b")), opset=7)
def merge_factors(build: Builder, x: Value, a: Value, b: Value) -> Value:
    """Two constant factors are one, if the first cannot overflow or underflow where their product would not."""
    first, second = _combinable(build, a, b)
    with np.errstate(all="ignore"):
        product = first * second
    if product.dtype.kind == "f":
        opposed = np.sign(abs(first) - 1) * np.sign(abs(second) - 1) < 0
        build.require(not opposed.any(), "one factor enlarges and the other shrinks")
        normal = np.isfinite(product) & (abs(product) >= np.finfo(product.dtype).tiny)
        build.require(normal.all(), "the product is out of range")
    return build.Mul(x, product)


@rule(op.Add(op.Add("x", Const("a", dtype=_COMMON)).unshared(), Const("b")), opset=7)
def merge_addends(build: Builder, x: Value, a: Value, b: Value) -> Value:
    """Two constant addends are one, if their sum loses nothing of either."""
    first, second = _combinable(build, a, b)
    with np.errstate(all="ignore"):
        total = first + second
        exact = (total - first == second) & (total - second == first)
    if total.dtype.kind == "f":
        # Adding a large number and taking it away again is a way to round.
        build.require((np.sign(first) * np.sign(second) >= 0).all(), "the addends have opposite signs")
        build.require(exact.all(), "the sum is rounded")
    return build.Add(x, total)


def _combinable(build: Builder, a: Value, b: Value) -> tuple[np.ndarray, np.ndarray]:
    """The contents of two constants, if what they combine to takes no more room than is freed."""
    first, second = build.array(a), build.array(b)
    freed = sum(array.size for value, array in ((a, first), (b, second)) if is_used_once(value))
    fits = all(1 in pair or pair[0] == pair[1] for pair in zip(first.shape[::-1], second.shape[::-1], strict=False))
    build.require(fits and np.broadcast(first, second).size <= max(freed, 1), "the file would grow")
    return first, second


@rule(op.Mul("x", op.Reciprocal(Var("y", dtype=_FLOATS)).unshared()), opset=7)
def divide_directly(build: Builder, x: Value, y: Value) -> Value:
    """x times the reciprocal of y is x / y."""
    return build.Div(x, y)
