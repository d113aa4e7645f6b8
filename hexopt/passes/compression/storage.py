"""How the compressed weights of fused nodes are stored. No number changes, and the functions undo each step.

ONNX Runtime's CPU provider can transpose 4-bit integers, but not reshape or slice them, so they get no tiles.
"""

import functools
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from hexopt.graph import fused
from hexopt.graph.constants import constants_in, lazily
from hexopt.graph.edit import is_standard
from hexopt.graph.wrapping import Step, Steps, inverted, restore_operands, transposing
from hexopt.kernels.products.compressed import LEVELS
from hexopt.passes.compression.roles import roles_of
from hexopt.rewrite.context import Context

_FEWEST_SCALES = 16


def order_levels(context: Context) -> int:
    """Compressed weights that have no tiles are stored with the depth as their last axis."""
    back: dict[ir.Value, Steps] = {}
    for value, tensor in _constants(context.model):
        if tensor.dtype not in LEVELS:
            continue
        shape = tensor.shape.numpy()
        depths = set(_depths(value, len(shape)))
        if len(depths) == 1 and (depth := depths.pop()) is not None and depth != len(shape) - 1:
            perm = (*(axis for axis in range(len(shape)) if axis != depth), depth)
            moved = lazily(functools.partial(np.transpose, axes=perm), [tensor], tensor.dtype, [shape[a] for a in perm])
            back[_store(context, value, moved)] = transposing(inverted(perm))
    restore_operands(context.model, back)
    return len(back)


def narrow_scales(context: Context) -> int:
    """The float32 scales of compressed weights are stored in float16, where that holds them exactly."""
    back: dict[ir.Value, Steps] = {}
    for value, tensor in _constants(context.model):
        if tensor.dtype != ir.DataType.FLOAT or tensor.size < _FEWEST_SCALES:
            continue
        is_scale = all(_is_input_of_dequantize(node, slot, 1) for node, slot in _readers(value))
        if is_scale and np.array_equal(_to_half(array := tensor.numpy()), array):
            halves = lazily(_to_half, [tensor], ir.DataType.FLOAT16, array.shape)
            back[_store(context, value, halves)] = (Step("Cast", to=int(ir.DataType.FLOAT)),)
    restore_operands(context.model, back)
    return len(back)


def holds_narrowed_scales(value: ir.Value) -> bool:
    """Such a constant is of float16, and yet nothing is computed in that."""

    def widens_scales(node: ir.Node) -> bool:
        is_scale = (_is_input_of_dequantize(reader, slot, 1) for reader, slot in node.outputs[0].uses())
        return is_standard(node, "Cast") and all(is_scale)

    is_ours = all(node.domain == fused.DOMAIN for node in value.consumers())
    return is_ours and all(widens_scales(node) for node, _ in _readers(value))


def _constants(model: ir.Model) -> list[tuple[ir.Value, ir.TensorProtocol]]:
    """Those that only fused nodes read, in whichever graph."""
    return [
        (value, tensor)
        for value, tensor in constants_in(model.graph)
        if {node.domain for node in value.consumers()} == {fused.DOMAIN}
    ]


def _readers(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """Inside the functions."""
    return (use for call, position in value.uses() for use in fused.body_of(call).uses_of(position))


def _is_input_of_dequantize(node: ir.Node, slot: int, wanted: int) -> bool:
    return is_standard(node, "DequantizeLinear") and slot == wanted


def _depths(levels: ir.Value, rank: int) -> Iterator[int | None]:
    """The axis that each reader runs along, if it has one."""
    for node, slot in _readers(levels):
        if _is_input_of_dequantize(node, slot, 0):
            yield from (role.depth if role else None for role in roles_of(node.outputs[0], range(rank)))
        else:
            yield None


def _to_half(array: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return array.astype(np.float16)


def _store(context: Context, value: ir.Value, tensor: ir.TensorProtocol) -> ir.Value:
    stored = context.editor.constant(tensor)
    context.replace(value, stored)
    return stored
