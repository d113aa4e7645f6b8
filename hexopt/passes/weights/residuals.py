"""A bias that is added together with a residual connection can travel along that connection."""

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_standard, is_used_once
from hexopt.passes.weights.layers import Layer, layer_of
from hexopt.passes.weights.storage import FLOATS, narrowed, require_precision
from hexopt.rewrite import Builder, Const, op, rule


@rule(op.Add(op.Add("x", Const("bias", dtype=FLOATS, rank=1)).unshared(), "residual"))
def fold_bias_into_residual(build: Builder, x: Value, bias: Value, residual: Value) -> Value:
    """A bias goes into that of the residual it is added to, and the residual's other readers take it off again."""
    source, dtype = residual.producer(), build.dtype(bias)
    if source is None or residual.is_graph_output() or residual.index() or (own := _bias_of(source)) is None:
        build.decline("the residual has no bias that may change")
    channels = build.shape(bias)
    build.require(build.shape(own) == build.shape(residual)[-1:] == channels, "the biases differ in shape")
    layers = [_product(build, reader, residual) for reader, _ in residual.uses() if reader is not build.anchor]
    build.require(all(layer.node.outputs[0] is not x for layer in layers), "the bias is that of a reader itself")
    shift = build.array(bias).astype(np.float64)
    require_precision(build, np.maximum(np.abs(shift), np.abs(build.array(own))), dtype)
    changes = [(source, own, narrowed(build, build.array(own) + shift, dtype))]
    for layer in layers:
        add, corrected = layer.result.producer(), layer.bias_vector(build) - layer.response(build, shift)
        assert add is not None and layer.bias is not None
        changes.append((add, layer.bias, narrowed(build, corrected, dtype)))
    # The sum depends on these nodes, so they cannot be roots. They change in place, once nothing can decline.
    for node, old, new in changes:
        node.replace_input_with(max(position for position, each in enumerate(node.inputs) if each is old), new)
        build.editor.discard([old])
    return build.Add(x, residual)


def _bias_of(node: ir.Node) -> Value | None:
    """The constant that a node adds last."""
    added = (
        node.inputs if is_standard(node, "Add") else node.inputs[2:] if is_standard(node, "LayerNormalization") else ()
    )
    return next((value for value in added if value is not None and constant_of(value) is not None), None)


def _product(build: Builder, reader: ir.Node, residual: Value) -> Layer:
    product = reader.outputs[0]
    layer = layer_of(build, product.consumers()[0].outputs[0]) if is_used_once(product) else None
    if layer is None or layer.node is not reader or layer.x is not residual or layer.writes.axis != -1:
        build.decline(f"a {reader.op_type} that reads the residual has no bias to correct")
    return layer
