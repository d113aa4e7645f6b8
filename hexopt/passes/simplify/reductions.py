"""Operators that can keep or drop an axis themselves, and so need no reshape after them; and chains of reductions."""

import math

from onnx_ir import DataType, Value

from hexopt.graph.edit import is_used_once
from hexopt.passes.families import PLAIN_REDUCTIONS, REDUCTIONS, RESHAPES, one_of
from hexopt.rewrite import Builder, Const, Maybe, Var, op, rule
from hexopt.rewrite.pattern import Op

_INNER = {"name": "inner", "is_unshared": True}


@rule(
    one_of(RESHAPES, one_of([*REDUCTIONS, "ArgMax", "ArgMin"], "x", Maybe("axes"), **_INNER), Maybe("target")), opset=7
)
def choose_keepdims(build: Builder, x: Value, axes: Value | None, inner: Value) -> Value:
    """A reduction whose axes are then put back, or dropped, does that itself."""
    shape = build.shape(build.result)
    other = build.like(inner, x, axes, keepdims=1 - build.parameter(inner, "keepdims"))
    build.require(build.shape(other) == shape, "the reshape does more than that")
    return other


@rule(one_of(RESHAPES, op.Gather("x", Const("indices"), axis="axis").unshared(), Maybe("target")), opset=7)
def reshape_indices(build: Builder, x: Value, indices: Value, axis: int) -> Value:
    """A reshape of the axes that a Gather makes is a reshape of its constant indices."""
    build.require(build.analysis.values(build.result) is None, "it picks sizes")
    source, shape = build.shape(x), build.shape(build.result)
    before, after = source[:axis], source[axis:][1:]
    made = shape[len(before) : len(shape) - len(after)]
    lengths = [length for length in made if isinstance(length, int)]
    build.require((*before, *lengths, *after) == shape, "other axes are reshaped too")
    array = build.array(indices)
    build.require(math.prod(lengths) == array.size, "the tensor is empty")
    build.require(array.size == 1 or is_used_once(indices), "the indices would be stored twice")
    return build.Gather(x, array.reshape(lengths), axis=axis)


def _twice(op_type: str) -> Op:
    reduce, x = getattr(op, op_type), Var("x", dtype=(DataType.FLOAT, DataType.DOUBLE))
    pattern: Op = reduce(reduce(x, axes="first", keepdims="keeps").unshared(), axes="second", keepdims="keeps")
    return pattern


@rule(*map(_twice, PLAIN_REDUCTIONS), opset=7)
def merge_reductions(build: Builder, x: Value, first: list[int] | None, second: list[int] | None, keeps: int) -> Value:
    """Two reductions of one kind over neighbouring axes are one."""
    if not first or not second:
        build.decline("one of them reduces every axis")
    every = range(len(build.shape(x)))
    reduced = {every[axis] for axis in first}
    left = [axis for axis in every if keeps or axis not in reduced]
    axes = sorted(reduced | {left[axis] for axis in second})
    # ONNX Runtime has fast kernels only for a single run of axes.
    build.require(axes[-1] - axes[0] < len(axes), "the axes are not neighbours")
    return build.like(build.result, x, axes=axes)
