"""Broadcasts that need not be written out."""

from onnx_ir import DataType, TensorProtocol, Value

from hexopt.expr.scalar import TYPES
from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_used_once
from hexopt.passes.families import BINARY, UNARY, one_of, with_operand
from hexopt.rewrite import AnyOf, Builder, Const, op, rule

_WIDE = AnyOf(op.Expand("x", "shape").named("wide"), op.ConstantOfShape("shape", value="fill").named("wide"))


@rule(
    one_of([*BINARY, "Expand", "Max", "Min"], _WIDE, "b"),
    one_of(BINARY, "a", _WIDE),
    op.Where(_WIDE, "b", "c"),
    op.Where("a", _WIDE, "c"),
    op.Where("a", "b", _WIDE),
    opset=8,
)
def broadcast_implicitly(build: Builder, wide: Value, x: Value | None, fill: TensorProtocol | None) -> Value:
    """An Expand or a ConstantOfShape is not needed where its reader broadcasts to the same shape anyway."""
    reader, shape = build.anchor, build.shape(build.result)
    build.require(reader.op_type != "Expand" or reader.inputs[1] is not wide, "it is the target of an Expand")
    narrow = with_operand(build, build.result, wide, x or _scalar(build, fill))
    build.require(build.shape(narrow) == shape, "the other operands may not give the result its shape")
    return narrow


def _single(name: str) -> AnyOf:
    return AnyOf(Const(name, rank=0), Const(name, shape=[1]))


@rule(
    one_of(UNARY, _WIDE),
    one_of(BINARY, _WIDE, _single("b")),
    one_of(["Div", "Pow", "Sub"], _single("a"), _WIDE),
    op.Where(_WIDE, _single("b"), _single("c")),
    opset=8,
)
def broadcast_last(build: Builder, wide: Value, shape: Value, x: Value | None, fill: TensorProtocol | None) -> Value:
    """An elementwise operator runs before a broadcast, on fewer elements."""
    dtype = build.dtype(build.result)
    build.require(dtype in TYPES and dtype != DataType.BFLOAT16, "ONNX Runtime cannot expand the result's type")
    # If the broadcast is empty, nothing was ever divided.
    build.require(dtype.is_floating_point() or build.anchor.op_type not in ("Div", "Mod"), "it may divide by zero")
    alone = is_used_once(wide)
    uniform = x is None or (constant_of(x) is not None and not build.shape(x))
    build.require(alone or uniform, "the broadcast is also read elsewhere")
    return build.Expand(with_operand(build, build.result, wide, x or _scalar(build, fill)), shape)


def _scalar(build: Builder, fill: TensorProtocol | None) -> Value:
    return build.constant(0.0 if fill is None else fill.numpy().reshape(()))
