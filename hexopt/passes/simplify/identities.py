"""Nodes that do nothing."""

from onnx_ir import Value

from hexopt.rewrite import Builder, Exactly, Maybe, op, rule


@rule(op.Identity("x"))
def drop_identity(build: Builder, x: Value) -> Value:
    """An Identity is its input."""
    return x


@rule(op.Dropout("x", Maybe("ratio")).any_attributes(), opset=7)
def drop_inference_dropout(build: Builder, x: Value) -> Value:
    """A Dropout that cannot be put in training mode is its input."""
    return x


@rule(
    op.Reshape("x", "shape").any_attributes(),
    op.Expand("x", "shape"),
    op.Cast("x").any_attributes(),
    op.Mul("x", Exactly(1)),
    op.Div("x", Exactly(1)),
)
def drop_unchanging(build: Builder, x: Value) -> Value:
    """These keep every element, so they do nothing if they keep the type and the shape."""
    build.require(build.dtype(x) == build.dtype(build.result), "the type changes")
    build.require(build.shape(x) == build.shape(build.result), "the shape may change")
    return x


@rule(op.CastLike("x", "like"))
def resolve_cast_like(build: Builder, x: Value, like: Value) -> Value:
    """A CastLike to a known type is a Cast, which needs no second operand."""
    return build.Cast(x, to=int(build.dtype(like)))
