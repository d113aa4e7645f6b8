"""Arithmetic on sizes, simplified while the sizes stay dynamic."""

from onnx_ir import Value

from hexopt.graph.constants import constant_of
from hexopt.passes.reshaping import reshaped
from hexopt.rewrite import Builder, op, rule


@rule(op.Reshape("x", "shape").any_attributes())
def constant_reshape_target(build: Builder, x: Value, shape: Value) -> Value:
    """A computed target becomes a constant in which 0 copies a size and -1 takes what is left."""
    build.require(constant_of(shape) is None, "the target is a constant already")
    return reshaped(build, x, build.shape(build.result))
