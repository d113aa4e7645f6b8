"""The standard nodes that hexopt's provider runs beside the fused ones: arithmetic on sizes, which needs no kernel."""

import contextlib
import functools

import onnx_ir as ir

from hexopt.expr.facts import Facts, ShapeError
from hexopt.expr.scalar import TYPES
from hexopt.expr.size import Symbol
from hexopt.graph.constants import constant_info, constant_of
from hexopt.graph.shapes import opset_of
from hexopt.ops import Tensor, TensorInfo, Unsupported, lower

MEASURING = ("Shape", "Size")


def size_arithmetic(model: ir.Model) -> set[ir.Node]:
    """The nodes whose results follow from shapes and constants alone. Only declared ranks are relied on."""
    facts = Facts()
    known: dict[ir.Value, TensorInfo] = {}

    def operand(node: ir.Node, value: ir.Value) -> Tensor:
        if node.op_type in MEASURING and value.dtype in TYPES and value.shape is not None:
            return Tensor.described(facts, TensorInfo(value.dtype, tuple(Symbol("size") for _ in value.shape)))
        info = known.get(value) if (tensor := constant_of(value)) is None else constant_info(tensor)
        if info is None or info.values is None:
            raise Unsupported("an operand is data")
        return Tensor.described(facts, info)

    found = set()
    for node in model.graph:
        with contextlib.suppress(Unsupported, ShapeError):
            results = lower(node, functools.partial(operand, node), opset_of(model), facts)
            if all(result.info.values is not None for result in results):
                known.update(zip(node.outputs, (result.info for result in results), strict=True))
                found.add(node)
    return found
