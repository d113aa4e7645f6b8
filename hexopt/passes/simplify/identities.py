"""Nodes that do nothing."""

import math

from onnx_ir import Value

from hexopt.graph.edit import is_standard
from hexopt.passes.families import PLAIN_REDUCTIONS, RESHAPES, VARIADIC, one_of
from hexopt.rewrite import Builder, Const, Exactly, Maybe, Rest, op, rule


def unbroadcast(build: Builder, x: Value) -> Value:
    """`x` as the result, which it can be only if the other operands do not enlarge it."""
    build.require(build.shape(x) == build.shape(build.result), "the shape may change")
    return x


@rule(op.Identity("x"))
def drop_identity(build: Builder, x: Value) -> Value:
    """An Identity is its input."""
    return x


@rule(op.Dropout("x", Maybe("ratio"), Maybe(Exactly(False))).any_attributes(), opset=7)
def drop_inference_dropout(build: Builder, x: Value) -> Value:
    """A Dropout that cannot be put in training mode is its input."""
    return x


@rule(
    one_of([*RESHAPES, *PLAIN_REDUCTIONS, "Expand", "Tile"], "x", Maybe("parameter")),
    one_of(["Cast", "GlobalAveragePool", "GlobalMaxPool"], "x"),
)
def drop_unchanging(build: Builder, x: Value) -> Value:
    """A cast, reshape, broadcast or reduction does nothing if it keeps the type and the shape."""
    build.require(build.dtype(x) == build.dtype(build.result), "the type changes")
    return unbroadcast(build, x)


@rule(
    *(each("x", Exactly(1)) for each in (op.Mul, op.Div, op.Pow, op.And)),
    *(each("x", Exactly(0)) for each in (op.Sub, op.Or, op.Xor)),
    op.Max("x", Exactly(-math.inf)),
    op.Min("x", Exactly(math.inf)),
    opset=7,
)
def drop_neutral_operand(build: Builder, x: Value) -> Value:
    """x * 1, x / 1, x - 0, x to the power of 1, x and true, x or false and the like are x."""
    return unbroadcast(build, x)


@rule(op.Add("x", Exactly(0)), opset=7)
def drop_added_zero(build: Builder, x: Value) -> Value:
    """x + 0 is x, unless something divides by it: the sum turns -0 into 0."""
    divisors = [use.node.inputs[-1] for use in build.result.uses() if is_standard(use.node, "Div", "Reciprocal")]
    build.require(build.result not in divisors or not build.dtype(x).is_floating_point(), "the sum is a divisor")
    return unbroadcast(build, x)


@rule(
    one_of([*VARIADIC, "Concat"], "x"),
    one_of(["And", "Or", "Max", "Min"], "x", "x"),
    op.LeakyRelu("x", alpha=1.0),
    op.Clip("x", Exactly(-math.inf), Exactly(math.inf)),
)
def drop_trivial(build: Builder, x: Value) -> Value:
    """A Concat or Sum of one operand, the maximum of x and x, and an activation that bends nothing are x."""
    return x


@rule(op.Split("x", Maybe("lengths")).any_attributes().all_outputs("parts"))
def drop_whole_split(build: Builder, x: Value, parts: tuple[Value, ...]) -> Value:
    """A Split into one part is its input."""
    build.require(len(parts) == 1, "there are several parts")
    return x


@rule(op.Slice("x", Rest("bounds"), steps="steps").any_attributes())
def drop_whole_slice(build: Builder, x: Value, steps: list[int] | None) -> Value:
    """A forward Slice that keeps the shape is its input."""
    build.require(all(step > 0 for step in steps or ()), "it reverses an axis")
    return unbroadcast(build, x)


@rule(op.Gather("x", Const("indices", rank=1), axis="axis"))
def drop_whole_gather(build: Builder, x: Value, indices: Value) -> Value:
    """A Gather of every position in order is its input."""
    unbroadcast(build, x)
    positions = build.array(indices).tolist()
    build.require(positions == list(range(len(positions))), "it reorders the axis")
    return x


@rule(op.Pad("x", Rest("others"), pads="pads").any_attributes())
def drop_empty_pad(build: Builder, x: Value, pads: list[int] | None) -> Value:
    """A Pad that adds and removes nothing is its input."""
    build.require(pads is not None and not any(pads), "it pads or crops")
    return x


@rule(
    *(
        pool("x", kernel_shape="kernel", strides="strides", pads="pads").any_attributes()
        for pool in (op.AveragePool, op.MaxPool)
    )
)
def drop_unit_pool(
    build: Builder, x: Value, kernel: list[int], strides: list[int] | None, pads: list[int] | None
) -> Value:
    """Pooling each element by itself does nothing."""
    build.require({*kernel, *(strides or ())} == {1} and not any(pads or ()), "a window is not one element")
    return x
