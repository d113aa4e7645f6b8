"""Digests of all that a stored result depends on: a model, and the code that worked on it."""

import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from hexopt.ep.ort_graph import MOST_COPIED_ELEMENTS
from hexopt.graph.skeleton import graphs


def _digest_of_the_code() -> str:
    digest = hashlib.sha256(repr((sys.version, np.__version__, onnx.__version__, ir.__version__)).encode())
    package = Path(__file__).parents[2]
    for path in sorted(path for path in package.rglob("*") if path.suffix in (".py", ".cuh")):
        digest.update(repr(path.relative_to(package).as_posix()).encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


# Taken as the code is imported, since an upgrade may replace the files under a running process.
CODE = _digest_of_the_code()


def of_structure(model: ir.Model) -> str:
    """All of a model but the contents of its weights."""
    described = (model.ir_version, sorted(model.opset_imports.items()), *_describe(model.graph))
    return hashlib.sha256(repr(described).encode()).hexdigest()


def of_weights(model: ir.Model) -> str:
    """The contents that `of_structure` leaves out."""
    digest = hashlib.sha256()
    for value in (value for graph in graphs(model) for value in graph.initializers.values()):
        if (tensor := value.const_value) is not None and tensor.size > MOST_COPIED_ELEMENTS:
            digest.update(np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _describe(graph: ir.Graph) -> Iterator[object]:
    yield [_value(value) for value in graph.inputs]
    yield [_value(value) for value in graph.initializers.values()]
    for node in graph:
        yield node.domain, node.op_type, node.name, node.meta.get("hidden_attribute")
        yield [value and value.name for value in node.inputs]
        yield [_attribute(node.attributes[name]) for name in sorted(node.attributes)]
        yield [_value(value) for value in node.outputs]
    yield [value.name for value in graph.outputs]


def _value(value: ir.Value) -> object:
    shape = None if value.shape is None else [size if isinstance(size, int) else size.value for size in value.shape]
    contents = None
    if (tensor := value.const_value) is not None:
        contents = _tensor(tensor) if tensor.size <= MOST_COPIED_ELEMENTS else (tensor.dtype, tensor.shape.numpy())
    return value.name, repr(value.type), shape, contents, value.meta.get("has_default"), value.metadata_props


def _attribute(attribute: ir.Attr) -> object:
    match attribute.type:
        case ir.AttributeType.TENSOR:
            return attribute.name, _tensor(attribute.value)
        case ir.AttributeType.GRAPH:
            return attribute.name, list(_describe(attribute.value))
    return attribute.name, int(attribute.type), attribute.value


def _tensor(tensor: ir.TensorProtocol) -> object:
    return int(tensor.dtype), tensor.shape.numpy(), hashlib.sha256(tensor.tobytes()).hexdigest()
