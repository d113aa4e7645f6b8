"""Whether a fused model, taken apart and fused again, has come out as it was. No weight is read."""

from collections import Counter
from collections.abc import Hashable

import onnx_ir as ir

from hexopt.graph import fused
from hexopt.graph.edit import count_nodes, nodes_in
from hexopt.graph.skeleton import is_weight


def are_alike(a: ir.Model, b: ir.Model) -> bool:
    """The same interface, kernels and weights, whatever their names and their order."""
    return _outline(a) == _outline(b) and _kinds(a) == _kinds(b)


def is_only_regrouped(again: ir.Model, original: ir.Model) -> bool:
    """The same work in no fewer kernels. Fusion breaks ties by the order of the nodes, which fusing has changed."""
    is_same = _outline(again) == _outline(original) and _work(again) == _work(original)
    return is_same and count_nodes(again) >= count_nodes(original)


def _outline(model: ir.Model) -> tuple[object, ...]:
    graph = model.graph
    interface = [(value.name, value.type, str(value.shape)) for value in (*graph.inputs, *graph.outputs)]
    tensors = filter(None, (value.const_value for value in graph.initializers.values()))
    weights = Counter((tensor.dtype, tensor.shape.numpy()) for tensor in tensors if is_weight(tensor))
    return dict(model.opset_imports), interface, weights


def _kinds(model: ir.Model) -> Counter[Hashable]:
    return Counter(map(_kind, nodes_in(model.graph)))


def _kind(node: ir.Node) -> Hashable:
    if node.domain != fused.DOMAIN:
        return node.op_identifier()
    operators = sorted(each.op_type for each in fused.body_of(node).function.node if each.op_type != "Constant")
    return node.op_type, fused.precision_of(node), *operators, *(value.dtype for value in node.outputs)


def _work(model: ir.Model) -> tuple[object, ...]:
    """The operators, and the precisions, types and ways of storage that occur at all."""
    nodes = list(nodes_in(model.graph))
    kernels = [node for node in nodes if node.domain == fused.DOMAIN]
    outputs = [name for node in kernels for name in fused.body_of(node).function.output]
    return (
        Counter(operator for node in nodes for operator in fused.operators_of(node)),
        {fused.precision_of(node) for node in kernels},
        {value.dtype for node in kernels for value in node.outputs},
        any(name.startswith(fused.STORAGE_PREFIX) for name in outputs),
    )
