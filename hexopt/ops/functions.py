"""The bodies of the operators that ONNX defines by a function of other operators."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from hexopt.ops.tensor import Tensor, Unsupported

_NESTING = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)


@dataclass(frozen=True)
class Expansion:
    """A function with one node's attributes filled in. An input or an output that the node omits is None."""

    inputs: Sequence[ir.Value | None]
    outputs: Sequence[ir.Value | None]
    nodes: Sequence[ir.Node]
    opset: int


@functools.cache
def has_function(op_type: str, opset: int) -> bool:
    return onnx.defs.has(op_type, opset) and bool(_versions(onnx.defs.get_schema(op_type, opset)))


def implied_attributes(node: ir.Node, opset: int) -> dict[str, ir.Attr]:
    """The defaults, which a node in a function spells out.

    ONNX's inference through an operator's own function ignores them. And ONNX Runtime fills them in before a provider
    sees a plain model, whose functions must hash like those of the optimized file to find their tuned schedules.
    """
    schema = onnx.defs.get_schema(node.op_type, opset)
    return {name: ir.serde.deserialize_attribute(default) for name, default in declared_defaults(schema).items()}


def declared_defaults(schema: onnx.defs.OpSchema) -> dict[str, onnx.AttributeProto]:
    return {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}


def expansion_of(node: ir.Node, operands: Sequence[Tensor | None], opset: int) -> Expansion:
    if any(attribute.type in _NESTING for attribute in node.attributes.values()):
        raise Unsupported(f"{node.op_type} holds a graph")
    # Without its names, the node is the same in every layer.
    call = onnx.helper.make_node(
        node.op_type,
        [f"input{n}" if operand else "" for n, operand in enumerate(operands)],
        [f"output{n}" if value.name != "" else "" for n, value in enumerate(node.outputs)],
    )
    call.attribute.extend(ir.serde.serialize_attribute(node.attributes[name]) for name in sorted(node.attributes))
    found = _expand(call.SerializeToString(), tuple(map(_type_of, operands)), opset)
    if found is None:
        raise Unsupported(f"ONNX has no plain function for this {node.op_type}")
    return found


def _type_of(operand: Tensor | None) -> bytes:
    if operand is None:
        return b""
    shape = [extent if isinstance(extent, int) else None for extent in operand.shape]
    return bytes(onnx.helper.make_tensor_type_proto(operand.dtype, shape).SerializeToString())


def _versions(schema: Any) -> list[int]:
    return sorted(schema.all_function_opset_versions)


def _function(call: bytes, types: Sequence[bytes], schema: Any, version: int) -> onnx.FunctionProto:
    function = onnx.FunctionProto()
    if version in schema.function_opset_versions:
        function.ParseFromString(schema.get_function_with_opset_version(version))
    else:
        function.ParseFromString(schema.get_context_dependent_function_with_opset_version(version, call, types))
    return function


@functools.lru_cache(maxsize=512)
def _expand(serialized: bytes, types: tuple[bytes, ...], opset: int) -> Expansion | None:
    call = onnx.NodeProto.FromString(serialized)
    schema = onnx.defs.get_schema(call.op_type, opset)
    # All versions mean the same. Each is written in the operators of its own opset, which may be later than the node's.
    versions = _versions(schema)
    version = max((each for each in versions if each <= opset), default=versions[0])
    try:
        function = _function(serialized, types, schema, version)
    except (RuntimeError, ValueError, IndexError, onnx.shape_inference.InferenceError):
        return None
    given = {attribute.name: attribute for attribute in call.attribute}
    fits = len(call.input) <= len(function.input) and len(call.output) <= len(function.output)
    if not function.node or not fits or not given.keys() <= schema.attributes.keys():
        return None
    attributes = declared_defaults(schema) | given
    values = {inner: ir.Value(name=inner) for inner, outer in zip(function.input, call.input, strict=False) if outer}
    nodes = []
    for proto in function.node:
        if any(attribute.type in _NESTING for attribute in proto.attribute):
            return None
        inputs, outputs = [values.get(name) for name in proto.input], [ir.Value(name=name) for name in proto.output]
        nodes.append(ir.Node(proto.domain, proto.op_type, inputs, _resolved(proto, attributes), outputs=outputs))
        values.update((value.name, value) for value in outputs if value.name)
    wanted = [values.get(inner) if outer else None for inner, outer in zip(function.output, call.output, strict=False)]
    if [value is not None for value in wanted] != list(map(bool, call.output)):
        return None
    imported = next((entry.version for entry in function.opset_import if entry.domain == ""), version)
    return Expansion([values.get(name) for name in function.input[: len(call.input)]], wanted, nodes, imported)


def _resolved(node: onnx.NodeProto, outer: Mapping[str, onnx.AttributeProto]) -> list[ir.Attr]:
    """A reference to an attribute that has no value leaves the inner attribute out too."""
    sources = {each.name: outer.get(each.ref_attr_name) if each.ref_attr_name else each for each in node.attribute}
    found = {name: ir.serde.deserialize_attribute(source) for name, source in sources.items() if source is not None}
    return [ir.Attr(name, attribute.type, attribute.value) for name, attribute in found.items()]
