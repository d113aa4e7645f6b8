"""The levels that get no tiles, in the order in which kernels read them.

ONNX Runtime's CPU provider can transpose 4-bit integers, but not reshape or slice them. Nor is a tied embedding tiled.
"""

import functools
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from hexopt.graph import fused
from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_standard
from hexopt.graph.wrapping import Steps, inverted, redefine, remove_unused_functions, transposing, wrapped
from hexopt.kernels.compressed import LEVELS
from hexopt.ops import TensorInfo
from hexopt.passes.compression.roles import roles_of
from hexopt.passes.layout.freedom import is_private
from hexopt.passes.simplify.constants import lazily
from hexopt.rewrite.context import Context


def order_levels(context: Context) -> int:
    """Compressed weights that have no tiles are stored with the depth as their last axis."""
    model = context.model
    back: dict[ir.Value | None, Steps] = {}
    for value in list(model.graph.initializers.values()):
        tensor = constant_of(value)
        if tensor is None or tensor.dtype not in LEVELS or not is_private(value):
            continue
        shape = tensor.shape.numpy()
        depths = set(_depths(value, len(shape)))
        if len(depths) != 1 or (depth := depths.pop()) is None or depth == len(shape) - 1:
            continue
        perm = (*(axis for axis in range(len(shape)) if axis != depth), depth)
        info = TensorInfo(tensor.dtype, tuple(shape[axis] for axis in perm))
        stored = context.editor.constant(lazily(functools.partial(np.transpose, axes=perm), [tensor], info))
        context.replace(value, stored)
        back[stored] = transposing(inverted(perm))
    for node in model.graph:
        if any(before := tuple(back.get(value, ()) for value in node.inputs)):
            redefine(model, node, wrapped(fused.body_of(node), before, ((),) * len(node.outputs)))
    remove_unused_functions(model)
    return len(back)


def _depths(levels: ir.Value, rank: int) -> Iterator[int | None]:
    """The axis that each reader runs along, if it has one."""
    for call, position in levels.uses():
        for node, slot in fused.body_of(call).uses_of(position):
            if is_standard(node, "DequantizeLinear") and slot == 0:
                yield from (role and role.depth for role in roles_of(node.outputs[0], range(rank)))
            else:
                yield None
