"""Softmax and its logarithm.

Only the forms that subtract the maximum are raised: the others overflow where the operators do not.
"""

from onnx_ir import Value

from hexopt.passes.composites.formulas import FLOATS
from hexopt.rewrite import Builder, op, rule

_ONE_AXIS_SINCE = 13  # before, the operators take all axes from theirs on

_SHIFTED = op.Sub("x", op.ReduceMax("x", axes="peak_axes")).named("shifted")
_WEIGHTS = op.Exp(_SHIFTED).named("weights")
_TOTAL = op.ReduceSum(_WEIGHTS, axes="axes").unshared()


@rule(op.Div(_WEIGHTS, _TOTAL), op.Mul(_WEIGHTS, op.Reciprocal(_TOTAL).unshared()))
def raise_softmax(build: Builder, x: Value, axes: list[int] | None, peak_axes: list[int] | None) -> Value:
    """exp(x - max(x)), divided by its sum, is a Softmax."""
    return build.Softmax(x, axis=_axis(build, x, axes, peak_axes))


@rule(op.Sub(_SHIFTED, op.Log(_TOTAL).unshared()))
def raise_log_softmax(build: Builder, x: Value, axes: list[int] | None, peak_axes: list[int] | None) -> Value:
    """x - max(x), less the logarithm of the sum of its exponentials, is a LogSoftmax."""
    return build.LogSoftmax(x, axis=_axis(build, x, axes, peak_axes))


@rule(op.Softmax(_SHIFTED, axis="axis"))
def drop_shift_before_softmax(build: Builder, x: Value, axis: int, peak_axes: list[int] | None) -> Value:
    """A Softmax subtracts the maximum itself, so one that is subtracted before it can go."""
    rank = len(build.shape(x))
    axes = [axis] if build.opset >= _ONE_AXIS_SINCE else list(range(axis, 0 if axis < 0 else rank))
    return build.Softmax(x, axis=_axis(build, x, axes, peak_axes))


def _axis(build: Builder, x: Value, axes: list[int] | None, peak_axes: list[int] | None) -> int:
    rank = len(build.shape(x))
    build.require(rank and build.dtype(x) in FLOATS, "it is no tensor of float32 or float16")
    summed, searched = (sorted(axis % rank for axis in each or range(rank)) for each in (axes, peak_axes))
    build.require(summed == searched, "the sum and the maximum are over different axes")
    expected = range(summed[0], summed[0] + 1 if build.opset >= _ONE_AXIS_SINCE else rank)
    build.require(summed == list(expected), f"at opset {build.opset} the operator cannot take these axes")
    return summed[0]
