"""Common-subexpression elimination. onnx-ir's own would merge random operators of other domains, and Bernoulli."""

from collections.abc import Hashable

import onnx_ir as ir

from hexopt.graph.edit import Editor, subgraphs
from hexopt.graph.shapes import Analysis, constant_of

# Comparing larger constants would mean reading the weights.
_LARGEST_COMPARED_BYTES = 1024

_RANDOM = frozenset(
    ["Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"]
)


def merge_duplicates(editor: Editor, analysis: Analysis) -> bool:
    """Merge equal small constants, equal nodes, and sizes that are proved equal however they are computed."""
    first: dict[Hashable, ir.Value] = {}

    def merge(key: Hashable, value: ir.Value) -> bool:
        original = first.setdefault(key, value)
        return original is not value and editor.replace(value, original)

    changed = False
    for value in list(editor.graph.initializers.values()):
        tensor = constant_of(value)
        if tensor is not None and not value.is_graph_output() and _is_comparable(tensor):
            changed |= merge((tensor.dtype, tensor.shape.numpy(), tensor.tobytes()), value)
    for node in editor.graph:
        # An Identity that is still here only gives an output its name.
        if node.op_type != "Identity" and (computation := _computation(node)) is not None:
            for position, value in enumerate(node.outputs):
                changed |= merge((computation, position) if analysis.values(value) is None else analysis[value], value)
    return changed


def _is_comparable(tensor: ir.TensorProtocol) -> bool:
    return tensor.dtype != ir.DataType.STRING and tensor.nbytes <= _LARGEST_COMPARED_BYTES


def _computation(node: ir.Node) -> Hashable | None:
    """Equal for two nodes only if they give equal results; None for a node that is never merged."""
    tensors = [each.as_tensor() for each in node.attributes.values() if each.type is ir.AttributeType.TENSOR]
    if node.domain != "" or node.op_type in _RANDOM or list(subgraphs(node)) or not all(map(_is_comparable, tensors)):
        return None
    attributes = frozenset(ir.serde.serialize_attribute(each).SerializeToString() for each in node.attributes.values())
    return node.op_type, node.inputs, attributes, tuple(bool(value.name) for value in node.outputs)
