"""A model apart from its weights: a small `ModelProto`, which is cheap to serialize, copy and inspect."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from hexopt.graph.edit import subgraphs

# A tensor of this size or more is a weight. Smaller ones, such as shapes and axes, always travel inside the proto.
WEIGHT_BYTES = 1024

# The external-data location of a weight that has been left out. No file can have this name.
LEFT_OUT = "\0"


@dataclass(frozen=True)
class Skeleton:
    """In `proto`, a weight is external data whose location is `LEFT_OUT` and whose offset indexes `weights`."""

    proto: onnx.ModelProto
    weights: list[ir.TensorProtocol]


def skeleton(model: ir.Model) -> Skeleton:
    """Serializes `model` without reading its weights."""
    weights: list[ir.TensorProtocol] = []
    originals: dict[int, ir.TensorProtocol] = {}

    def leave_out(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.ExternalTensor) and not is_weight(tensor):
            return tensor
        stand_in = ir.ExternalTensor(
            LEFT_OUT,
            offset=len(weights),
            length=None,
            dtype=tensor.dtype,
            shape=ir.Shape(tensor.shape.numpy()),
            name=tensor.name or "",
            doc_string=tensor.doc_string,
            metadata_props=dict(tensor.metadata_props),
        )
        weights.append(tensor)
        originals[id(stand_in)] = tensor
        return stand_in

    try:
        replace_tensors(model, leave_out)
        proto = ir.serde.serialize_model(model)
    finally:
        replace_tensors(model, lambda tensor: originals.get(id(tensor), tensor))
    # onnx-ir declares each initializer's type and shape a second time.
    stored = {tensor.name for tensor in proto.graph.initializer}
    declared = [each for each in proto.graph.value_info if each.name not in stored or each.doc_string]
    del proto.graph.value_info[:]
    proto.graph.value_info.extend(declared)
    return Skeleton(proto, weights)


def is_weight(tensor: ir.TensorProtocol) -> bool:
    return tensor.dtype != ir.DataType.STRING and tensor.nbytes >= WEIGHT_BYTES


def replace_tensors(model: ir.Model, replace: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    """Puts `replace(tensor)` in the place of every initializer and tensor attribute."""
    for graph in graphs(model):
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = replace(value.const_value)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    node.attributes[name] = ir.AttrTensor(name, replace(attribute.value), attribute.doc_string)
                elif attribute.type == ir.AttributeType.TENSORS and not attribute.is_ref():
                    tensors = [replace(tensor) for tensor in attribute.value]
                    node.attributes[name] = ir.AttrTensors(name, tensors, attribute.doc_string)


def graphs_in(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """As `subgraphs`, for a protobuf."""
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """The main graph, the bodies of the functions, and all their subgraphs."""
    pending = [model.graph, *(function.graph for function in model.functions.values())]
    for graph in pending:
        yield graph
        pending += [subgraph for node in graph for subgraph in subgraphs(node)]
