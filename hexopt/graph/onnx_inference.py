"""ONNX's own shape inference, for one node whose operator hexopt does not define."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from hexopt.expr.size import Size
from hexopt.graph.opaque_sizes import proved_sizes
from hexopt.ops import TensorInfo


@dataclass(frozen=True)
class Outline:
    """A tensor's type and shape, with None for each size that is not known in terms of others."""

    dtype: ir.DataType
    shape: Sequence[Size | None]
    values: tuple[Size, ...] | None = None


def infer(
    node: ir.Node, infos: Mapping[ir.Value, TensorInfo], constants: Mapping[ir.Value, ir.TensorProtocol], opset: int
) -> list[Outline | None]:
    if node.op_type == "GroupNormalization" and (x := node.inputs[0]):  # onnx has no inference for it before 1.24
        return [Outline(infos[x].dtype, infos[x].shape)]
    labels = {size: f"size{n}" for n, size in enumerate({size: 0 for info in infos.values() for size in info.shape})}
    types = {
        value.name or "": onnx.helper.make_tensor_type_proto(
            info.dtype, [size if isinstance(size, int) else labels[size] for size in info.shape]
        )
        for value, info in infos.items()
    }
    data = {value.name or "": ir.serde.serialize_tensor(tensor) for value, tensor in constants.items()}
    schema, imports = onnx.defs.get_schema(node.op_type, opset), [onnx.helper.make_opsetid("", opset)]
    try:
        proto = ir.serde.serialize_node(node)
        found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=imports)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        found = {}
    sizes = {label: size for size, label in labels.items()}
    operands = [None if value is None else infos[value] for value in node.inputs]

    def outline(tensor: onnx.TypeProto.Tensor) -> Outline | None:
        if not (tensor.elem_type and tensor.HasField("shape")):
            return None
        shape = [each.dim_value if each.dim_value > 0 else sizes.get(each.dim_param) for each in tensor.shape.dim]
        return Outline(ir.DataType(tensor.elem_type), proved_sizes(node, operands, shape, opset))

    return [outline(found[value.name].tensor_type) if value.name in found else None for value in node.outputs]
