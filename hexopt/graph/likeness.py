"""Whether a fused model, taken apart and fused again, has come out as it was."""

from collections import Counter
from collections.abc import Hashable

import onnx_ir as ir

from hexopt.graph import fused
from hexopt.graph.edit import nodes_in
from hexopt.graph.skeleton import is_weight


def are_alike(a: ir.Model, b: ir.Model) -> bool:
    """The same interface, kernels and weights, whatever their names and their order. No weight is read."""
    return _outline(a) == _outline(b)


def _outline(model: ir.Model) -> tuple[object, ...]:
    graph = model.graph
    interface = [(value.name, value.type, str(value.shape)) for value in (*graph.inputs, *graph.outputs)]
    tensors = filter(None, (value.const_value for value in graph.initializers.values()))
    weights = Counter((tensor.dtype, tensor.shape.numpy()) for tensor in tensors if is_weight(tensor))
    return dict(model.opset_imports), interface, weights, Counter(map(_kind, nodes_in(graph)))


def _kind(node: ir.Node) -> Hashable:
    if node.domain != fused.DOMAIN:
        return node.op_identifier()
    operators = sorted(each.op_type for each in fused.body_of(node).function.node if each.op_type != "Constant")
    return node.op_type, fused.precision_of(node), *operators, *(value.dtype for value in node.outputs)
