"""Signed activations whose range starts at 0, as after a Relu, have the zero point -128. Unsigned, they have none."""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_standard, nodes_in
from hexopt.passes.families import MEASURING
from hexopt.passes.quantized.movement import CHOOSING, copies_elements
from hexopt.rewrite.context import Context

_SHIFT = 128
_ZERO_POINT = 2  # among the inputs


@dataclass
class _Activation:
    """The levels from one QuantizeLinear, wherever they are moved to, and the nodes that know their zero point."""

    values: list[ir.Value]
    zeros: dict[ir.Node, np.ndarray] = field(default_factory=dict)


def make_activations_unsigned(context: Context) -> int:
    """For the GPU, int8 activations become uint8 if that spares some of them a zero point."""
    if context.options.target != "cuda":
        return 0
    nodes = (node for node in nodes_in(context.model.graph) if is_standard(node, "QuantizeLinear"))
    activations = list(filter(None, map(_activation, nodes)))
    # All or none, since ONNX Runtime has integer kernels only for operands and results of one type.
    if not any((zero == -_SHIFT).all() for each in activations for zero in each.zeros.values()):
        return 0
    for activation in activations:
        for node, zero in activation.zeros.items():
            old = node.inputs[_ZERO_POINT]
            shifted = np.asarray(zero.astype(np.int16) + _SHIFT).astype(np.uint8)
            node.replace_input_with(_ZERO_POINT, context.editor.constant(shifted))
            context.editor.discard(filter(None, [old]))
            if node.op_type == "QuantizeLinear":
                node.attributes.pop("output_dtype", None)
        for value in activation.values:
            value.dtype = ir.DataType.UINT8
    context.analysis.refresh()
    return len(activations)


def _activation(source: ir.Node) -> _Activation | None:
    """None unless the levels are signed, and nothing but DequantizeLinear can tell."""
    found, ends = _Activation([source.outputs[0]]), [source]
    for value in found.values:
        for reader, position in value.uses():
            moves = is_standard(reader, *CHOOSING) or (is_standard(reader, "Resize") and copies_elements(reader))
            if position == 0 and is_standard(reader, "DequantizeLinear"):
                ends.append(reader)
            elif position == 0 and moves:
                found.values += reader.outputs[:1] if reader.op_type == "MaxPool" else reader.outputs
            elif not is_standard(reader, *MEASURING):
                return None
    for node in ends:
        zero = node.inputs[_ZERO_POINT] if len(node.inputs) > _ZERO_POINT else None
        if zero is None or (tensor := constant_of(zero)) is None or tensor.dtype != ir.DataType.INT8:
            return None
        found.zeros[node] = tensor.numpy()
    is_weight = source.inputs[0] is None or constant_of(source.inputs[0]) is not None
    return None if is_weight or any(value.is_graph_output() for value in found.values) else found
