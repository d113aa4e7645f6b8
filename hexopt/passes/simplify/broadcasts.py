"""Broadcasts that need not be written out."""

from onnx_ir import TensorProtocol, Value

from hexopt.passes.simplify.families import BINARY, one_of
from hexopt.rewrite import AnyOf, Builder, op, rule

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
    reader, shape = build.result.producer(), build.shape(build.result)
    assert reader is not None
    build.require(reader.op_type != "Expand" or reader.inputs[1] is not wide, "it is the target of an Expand")
    if x is None:
        x = build.constant(0.0 if fill is None else fill.numpy().reshape(()))
    narrow = build.like(build.result, *(x if operand is wide else operand for operand in reader.inputs))
    build.require(build.shape(narrow) == shape, "the other operands may not give the result its shape")
    return narrow
