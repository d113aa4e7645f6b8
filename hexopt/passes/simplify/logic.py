"""Conditions, and the choices that they make."""

from onnx_ir import DataType, Value

from hexopt.passes.families import one_of
from hexopt.passes.simplify.identities import unbroadcast
from hexopt.rewrite import Builder, Const, Exactly, Var, op, rule

_OPPOSITES = {"Less": "GreaterOrEqual", "Greater": "LessOrEqual", "LessOrEqual": "Greater", "GreaterOrEqual": "Less"}


@rule(op.Where(Exactly(True), "x", "other"), op.Where(Exactly(False), "other", "x"), op.Where("condition", "x", "x"))
def drop_decided_where(build: Builder, x: Value) -> Value:
    """A Where with a constant condition or with equal sides is one of its sides."""
    return unbroadcast(build, x)


@rule(op.Where(op.Not("condition"), "a", "b"))
def swap_negated_where(build: Builder, condition: Value, a: Value, b: Value) -> Value:
    """A Where on a negated condition swaps its sides instead."""
    return build.Where(condition, b, a)


@rule(op.Where("condition", Exactly(1), Exactly(0)))
def cast_condition(build: Builder, condition: Value) -> Value:
    """A choice between 1 and 0 is a Cast of the condition."""
    return build.Cast(unbroadcast(build, condition), to=int(build.dtype(build.result)))


@rule(op.And("x", Const("decisive", where=lambda c: ~c)), op.Or("x", Const("decisive", where=lambda c: c)), opset=7)
def drop_decided_logic(build: Builder, decisive: Value) -> Value:
    """x and false is false, and x or true is true."""
    return unbroadcast(build, decisive)


@rule(op.Not(one_of(_OPPOSITES, Var("a", dtype=(DataType.INT32, DataType.INT64)), "b", name="test", is_unshared=True)))
def invert_comparison(build: Builder, a: Value, b: Value, test: Value) -> Value:
    """A negated comparison of integers is the opposite comparison. With floats, a NaN would fail both."""
    node = test.producer()
    assert node is not None
    return build.node(_OPPOSITES[node.op_type], a, b)[0]


_MASK = op.Cast(Var("condition", dtype=DataType.BOOL)).any_attributes().named("mask")


@rule(op.Mul(op.Mul("x", _MASK).named("masked"), "mask"), opset=7)
def mask_once(build: Builder, masked: Value) -> Value:
    """Multiplying by the same zeros and ones a second time does nothing."""
    return masked
