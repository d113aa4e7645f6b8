"""Stores weights in the order in which kernels read them, which docs/format.md specifies."""

from collections.abc import Iterator

import onnx_ir as ir

from hexopt.graph import fused
from hexopt.graph.constants import constants_in, lazily
from hexopt.graph.wrapping import Steps, restore_operands
from hexopt.passes.layout.freedom import is_private
from hexopt.passes.packing.tiles import Packing
from hexopt.passes.packing.uses import packing_for
from hexopt.rewrite.context import Context

__all__ = ["pack_weights"]

_FLOATS = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE)
_TYPES = (*_FLOATS, ir.DataType.INT8, ir.DataType.UINT8)
_FIRST_OPSET = 10  # whose Slice takes its bounds as inputs


def pack_weights(context: Context) -> int:
    """The weights of matrix products and convolutions are stored in padded tiles."""
    model, editor = context.model, context.editor
    if context.analysis.opset < _FIRST_OPSET:
        return 0
    unpacking: dict[ir.Value, Steps] = {}
    for weight, tensor, packing in sorted(_free_weights(model.graph), key=lambda each: each[2].padding_bytes):
        if packing.padding_bytes <= context.spare_bytes:
            context.spare_bytes -= packing.padding_bytes
            packed = editor.constant(lazily(packing.pack, [tensor], tensor.dtype, packing.stored_shape))
            context.replace(weight, packed)
            unpacking[packed] = packing.unpacking()
    restore_operands(model, unpacking)
    return len(unpacking)


def _free_weights(graph: ir.Graph) -> Iterator[tuple[ir.Value, ir.TensorProtocol, Packing]]:
    """Those that all of their readers want in one order, so that one copy serves."""
    for value, tensor in constants_in(graph):
        if tensor.dtype not in _TYPES or not tensor.size or not is_private(value):
            continue
        shape, itemsize = tuple(tensor.shape.numpy()), int(tensor.dtype.itemsize)
        wishes = {packing_for(fused.body_of(node), position, shape, itemsize) for node, position in value.uses()}
        if len(wishes) == 1 and (packing := wishes.pop()):
            yield value, tensor, packing
