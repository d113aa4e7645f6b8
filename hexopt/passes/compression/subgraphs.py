"""Compressed weights in the bodies of If, Loop and Scan.

ONNX Runtime makes a MatMulNBits of a DequantizeLinear and a product. In a subgraph that fails, and the session with it,
if the weight belongs to an outer graph, as all of ours do. It does not try where the axis is counted from the back.
"""

import numpy as np
import onnx_ir as ir

from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_standard, nodes_in
from hexopt.kernels.products.compressed import LEVELS
from hexopt.passes.compression.roles import roles_of
from hexopt.passes.quantized.scheme import PER_AXIS_OPSET
from hexopt.rewrite.context import Context


def respell_weights_in_subgraphs(context: Context) -> int:
    """A dequantized matrix in a subgraph counts its axis from the back, or stock ONNX Runtime would not load it."""
    graph = context.model.graph
    if context.analysis.opset < PER_AXIS_OPSET:
        return 0
    nodes = (node for node in nodes_in(graph) if node.graph is not graph and is_standard(node, "DequantizeLinear"))
    return sum(_respell(context, node) for node in list(nodes))


def _respell(context: Context, node: ir.Node) -> bool:
    tensors = {at: tensor for at, value in enumerate(node.inputs) if value and (tensor := constant_of(value))}
    if not {0, 1} <= tensors.keys():
        return False
    levels, axis = tensors.pop(0), node.attributes.get_int("axis", 1)
    if levels.dtype not in LEVELS or len(levels.shape) != 2 or not _meets_floats(node.outputs[0]):
        return False
    if tensors[1].size == 1 and not node.attributes.get_int("block_size", 0):  # then it has no axis yet
        axis, columns = 1, levels.shape.numpy()[1]
        for at, tensor in tensors.items():
            old = node.inputs[at]
            node.replace_input_with(at, context.editor.constant(np.repeat(tensor.numpy(), columns)))
            context.editor.discard(filter(None, [old]))
    if axis >= 0:
        node.attributes["axis"] = ir.AttrInt64("axis", axis - 2)
    return axis >= 0


def _meets_floats(weight: ir.Value) -> bool:
    """Whether a product multiplies it by something that is not dequantized itself."""
    products = (role.reader for role in roles_of(weight, range(2)) if role and role.reader.op_type != "Gather")
    return any((x := node.inputs[0]) and not is_standard(x.producer(), "DequantizeLinear") for node in products)
