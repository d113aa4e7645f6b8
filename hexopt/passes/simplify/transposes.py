"""Chains of Transposes."""

from onnx_ir import Value

from hexopt.passes.reshaping import reshaped
from hexopt.rewrite import Builder, op, rule


@rule(op.Transpose("x", perm="perm"))
def drop_identity_transpose(build: Builder, x: Value, perm: list[int] | None) -> Value:
    """A Transpose that keeps the axes in order is its input."""
    build.require(perm and perm == list(range(len(perm))), "it moves an axis")
    return x


@rule(op.Transpose(op.Transpose("x", perm="inner"), perm="outer"))
def merge_transposes(build: Builder, x: Value, inner: list[int] | None, outer: list[int] | None) -> Value:
    """Two transposes in a row are one."""
    reverse = range(len(build.shape(x)))[::-1]
    return build.Transpose(x, perm=[(inner or reverse)[axis] for axis in outer or reverse]) if reverse else x


@rule(op.Transpose("x", perm="perm"), opset=7)
def reshape_unit_transpose(build: Builder, x: Value, perm: list[int] | None) -> Value:
    """A Transpose that only moves axes of length 1 is a reshape, which copies nothing."""
    shape = build.shape(x)
    moved = [axis for axis in perm or range(len(shape))[::-1] if shape[axis] != 1]
    build.require(moved == sorted(moved), "it reorders the elements")
    return reshaped(build, x, build.shape(build.result))
