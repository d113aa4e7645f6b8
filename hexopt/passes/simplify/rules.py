"""The built-in local rewrites."""

from collections.abc import Sequence

from onnx_ir import Value

from hexopt.graph.edit import is_used
from hexopt.graph.shapes import constant_of
from hexopt.rewrite import Builder, Exactly, Rule, op, rule


@rule(op.Identity("x"))
def drop_identity(build: Builder, x: Value) -> Value:
    """An Identity is its input."""
    return x


@rule(op.Dropout("x", ratio="rate", seed="seed"), op.Dropout("x", "ratio", seed="seed"))
def drop_inference_dropout(build: Builder, x: Value) -> Value | None:
    """A Dropout that cannot be put in training mode is its input."""
    return None if build.opset < 7 or any(map(is_used, build.root.outputs[1:])) else x


@rule(
    op.Reshape("x", "shape", allowzero="allowzero"),
    op.Expand("x", "shape"),
    op.Cast("x", to="to"),
    op.Mul("x", Exactly(1)),
    op.Div("x", Exactly(1)),
)
def drop_unchanging(build: Builder, x: Value) -> Value | None:
    """These keep every element, so they do nothing if they keep the type and the shape."""
    before, after = build.info(x), build.result
    return x if before and after and (before.dtype, before.shape) == (after.dtype, after.shape) else None


@rule(op.CastLike("x", "like"))
def resolve_cast_like(build: Builder, x: Value, like: Value) -> Value | None:
    """A CastLike to a known type is a Cast, which needs no second operand."""
    return None if (info := build.info(like)) is None else build.Cast(x, to=int(info.dtype))


@rule(op.Transpose("x", perm="perm"))
def drop_identity_transpose(build: Builder, x: Value, perm: Sequence[int] | None) -> Value | None:
    """A Transpose that keeps the axes in order is its input."""
    return x if perm and list(perm) == list(range(len(perm))) else None


@rule(op.Transpose(op.Transpose("x", perm="inner"), perm="outer"))
def merge_transposes(
    build: Builder, x: Value, inner: Sequence[int] | None, outer: Sequence[int] | None
) -> Value | None:
    """Two transposes in a row are one."""
    if build.result is None:
        return None
    reverse = range(len(build.result.shape))[::-1]
    return build.Transpose(x, perm=[(inner or reverse)[axis] for axis in outer or reverse]) if reverse else x


@rule(op.Reshape("x", "shape", allowzero="allowzero"))
def constant_reshape_target(build: Builder, x: Value, shape: Value) -> Value | None:
    """A computed target becomes a constant in which 0 copies a size and -1 takes what is left."""
    before, after = build.info(x), build.result
    if constant_of(shape) is not None or before is None or after is None:
        return None
    target = [
        size if isinstance(size, int) and size > 0 else 0 if before.shape[axis : axis + 1] == (size,) else -1
        for axis, size in enumerate(after.shape)
    ]
    # A -1 has no solution beside a size that turns out to be 0, and a copied size might.
    solvable = -1 not in target or (target.count(-1) == 1 and 0 not in target)
    return build.Reshape(x, build.ints(target)) if solvable else None


RULES = tuple(value for value in list(globals().values()) if isinstance(value, Rule))
