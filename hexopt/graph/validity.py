"""Refuses what onnx-ir would let through and the passes could not cope with, such as a name that nothing defines.

ONNX's own checker is too strict for that: it refuses unsorted nodes, and operators that only ONNX Runtime knows.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import onnx

from hexopt.base.errors import ModelError
from hexopt.graph.limits import check_nesting, check_rank
from hexopt.graph.skeleton import graphs_in

_CURE = "export the model again"
_STANDARD = ("", "ai.onnx")
_NAMING_A_TYPE = ("to", "dtype", "output_dtype", "stash_type")


def check_model(model: onnx.ModelProto) -> None:
    if not (model.ir_version and model.graph.output and model.opset_import):
        raise ModelError("truncated, or not an ONNX model (it needs outputs and an opset); download or export it again")
    for value in model.graph.input:
        if value.type.tensor_type.HasField("elem_type") and not value.type.tensor_type.elem_type:
            raise ModelError(f"input {value.name!r} has no element type; {_CURE}")
    check_nesting(model)
    opset = next((entry.version for entry in model.opset_import if entry.domain in _STANDARD), 0)
    _check_graph(model.graph, set(), opset)
    for function in model.functions:
        check_function(function, opset)


def check_function(function: onnx.FunctionProto, opset: int) -> None:
    own = next((entry.version for entry in function.opset_import if entry.domain in _STANDARD), opset)
    _check_nodes(function.node, function.output, set(function.input), own)


def _check_graph(graph: onnx.GraphProto, outer: set[str], opset: int) -> None:
    if graph.sparse_initializer:
        raise ModelError("it has sparse initializers, which hexopt cannot read; export it with dense ones")
    given = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    if "" in given:
        raise ModelError(f"an input or an initializer has no name; {_CURE}")
    for value in (*graph.input, *graph.output):
        check_rank(value.name, len(value.type.tensor_type.shape.dim))
    _check_nodes(graph.node, [value.name for value in graph.output], outer | given, opset)


def _check_nodes(nodes: Iterable[onnx.NodeProto], outputs: Iterable[str], given: set[str], opset: int) -> None:
    defined = given | {name for node in nodes for name in node.output}
    for node in nodes:
        if fault := _fault(node, defined, opset):
            raise ModelError(f"{node.op_type!r} node {node.name or ''.join(node.output[:1])!r} {fault}; {_CURE}")
        for graph in graphs_in(node):
            _check_graph(graph, defined, opset)
    for name in outputs:
        if name not in defined or not name:
            raise ModelError(f"nothing defines the output {name!r}; {_CURE}")


@dataclass(frozen=True)
class _Schema:
    inputs: range
    outputs: range
    optional: frozenset[int]  # the inputs that may be skipped
    types: dict[str, int]  # of the attributes
    required: frozenset[str]


@functools.lru_cache(maxsize=1024)
def _schema(op_type: str, opset: int) -> _Schema | None:
    if not 0 < opset <= onnx.defs.onnx_opset_version() or not onnx.defs.has(op_type, opset):
        return None
    schema = onnx.defs.get_schema(op_type, opset)
    return _Schema(
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        frozenset(n for n, each in enumerate(schema.inputs) if each.option == schema.FormalParameterOption.Optional),
        {name: int(cast(int, each.type)) for name, each in schema.attributes.items()},  # the stub omits __int__
        frozenset(name for name, attribute in schema.attributes.items() if attribute.required),
    )


def _fault(node: onnx.NodeProto, defined: set[str], opset: int) -> str | None:
    inputs, types = list(node.input), {attribute.name: attribute.type for attribute in node.attribute}
    for name in inputs:
        if name and name not in defined:
            return f"reads {name!r}, which nothing defines"
    schema = _schema(node.op_type, opset) if node.domain in _STANDARD else None
    for name, kind in types.items():
        if kind == onnx.AttributeProto.UNDEFINED or (schema and schema.types.get(name, kind) != kind):
            return f"has an attribute {name!r} of the wrong type"
    if schema is None:
        return None if node.output else "has no output"
    if len(inputs) not in schema.inputs or len(node.output) not in schema.outputs:
        return f"cannot have {len(inputs)} input(s) and {len(node.output)} output(s) at opset {opset}"
    # ONNX Runtime runs an old Resize without the operands that it does not need.
    if node.op_type != "Resize" and any(not name and n not in schema.optional for n, name in enumerate(inputs)):
        return "skips an input that is not optional"
    if any(each.name in _NAMING_A_TYPE and each.i not in onnx.TensorProto.DataType.values() for each in node.attribute):
        return "names a type that does not exist"
    if missing := schema.required - types.keys():
        return f"lacks its attribute {min(missing)!r}"
    return None
