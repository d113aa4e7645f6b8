"""An operator's parameters by name, whether its opset spells one as an attribute or as a constant input."""

import functools
from typing import Any

import onnx
import onnx_ir as ir

from hexopt.graph.constants import constant_of
from hexopt.ops.registry import attribute_defaults

UNKNOWN = object()  # the value of a parameter that is an input and no constant


@functools.cache
def input_positions(op_type: str, opset: int) -> dict[str, int]:
    if not onnx.defs.has(op_type, opset):
        return {}
    return {formal.name: position for position, formal in enumerate(onnx.defs.get_schema(op_type, opset).inputs)}


def default(node: ir.Node, name: str, opset: int) -> Any:
    return _plain(attribute_defaults(node.op_type, opset).get(name)) if node.domain == "" else None


def parameter(node: ir.Node, name: str, opset: int) -> Any:
    """A number, a string or a list; its default if it is omitted, and None if it has none."""
    if name in node.attributes:
        return _plain(node.attributes[name].value)
    position = input_positions(node.op_type, opset).get(name) if node.domain == "" else None
    if position is None or position >= len(node.inputs) or (value := node.inputs[position]) is None:
        return default(node, name, opset)
    return UNKNOWN if (tensor := constant_of(value)) is None else tensor.numpy().tolist()


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
