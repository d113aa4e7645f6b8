"""Chains of operators that change the shape and leave the elements in order."""

from onnx_ir import Value

from hexopt.expr.index import count
from hexopt.expr.size import is_nonzero
from hexopt.passes.families import BINARY, PLAIN_REDUCTIONS, RESHAPES, UNARY, one_of, with_operand
from hexopt.passes.reshaping import reshaped
from hexopt.rewrite import AnyOf, Builder, Const, Maybe, op, rule

_RESHAPED = one_of(RESHAPES, "x", Maybe("first"))


@rule(one_of(RESHAPES, _RESHAPED, Maybe("second")), opset=7)
def merge_reshapes(build: Builder, x: Value) -> Value:
    """A run of Reshape, Squeeze, Unsqueeze and Flatten is one of them, or nothing."""
    return reshaped(build, x, build.shape(build.result))


@rule(op.Reshape(_RESHAPED, "target", allowzero="allowzero"), opset=7)
def skip_overridden_reshape(build: Builder, x: Value, target: Value, allowzero: int | None) -> Value:
    """A Reshape whose target copies no size from its input does not need a reshape before it."""
    sizes = build.analysis.values(target)
    build.require(allowzero or (sizes is not None and all(map(is_nonzero, sizes))), "the target may hold a 0")
    return build.like(build.result, x, target)


@rule(
    one_of([*PLAIN_REDUCTIONS, "Expand"], "x", Maybe("parameter")),
    op.Gather("x", Const("index", rank=0)).any_attributes(),
    opset=7,
)
def reshape_unit_axes(build: Builder, x: Value) -> Value:
    """A reduction, Gather or Expand that only removes or adds axes of length 1 is a reshape."""
    shape = build.shape(build.result)
    build.require(count(shape) == count(build.shape(x)) != 0, "the number of elements may change")
    build.require(build.analysis.values(build.result) is None, "it computes sizes")
    return reshaped(build, x, shape)


_BETWEEN = {"name": "between", "is_unshared": True}
_INNER = one_of(RESHAPES, "x", Maybe("first"), name="inner", is_unshared=True)
_SCALAR = Const("scalar", rank=0)
_MAPPED = AnyOf(
    one_of(UNARY, _INNER, **_BETWEEN),
    one_of(BINARY, _INNER, _SCALAR, **_BETWEEN),
    one_of(BINARY, _SCALAR, _INNER, **_BETWEEN),
)


@rule(one_of(RESHAPES, _MAPPED, Maybe("second")), opset=7)
def merge_reshapes_around(build: Builder, x: Value, inner: Value, between: Value) -> Value:
    """Reshapes on both sides of an elementwise operator are one, or nothing."""
    return reshaped(build, with_operand(build, between, inner, x), build.shape(build.result))
