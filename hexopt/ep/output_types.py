"""The types of a fused node's outputs, for a custom op in a model that has lost its value_info."""

from ctypes import c_char_p, c_int64, c_size_t
from functools import lru_cache
from itertools import count

import onnx
import onnx_ir as ir

from hexopt.ep import ort_api
from hexopt.ep.ort_api import Handle
from hexopt.ep.ort_values import read_attribute, read_tensor_value
from hexopt.graph.fused import Body

# An element type, and a shape with None for each size that is not fixed. The shape is None if even the rank is unknown.
TensorType = tuple[int, tuple[int | None, ...] | None]

_dimension_numbers = count()


def infer(context: Handle) -> None:
    """Sets only what is certain. The model's value_info cannot be seen from here, and must not be contradicted."""
    attribute = read_attribute(ort_api.get_handle("ShapeInferContext_GetAttribute", context, b"body"))
    body = Body.decode(attribute.as_string() if attribute else "")
    positions = range(ort_api.get(c_size_t, "ShapeInferContext_GetInputCount", context))
    inputs = tuple(_input_type(context, position) for position in positions)
    # ONNX Runtime may have made a node's float16 operands and results float32, and then none of them is float16.
    may_be_promoted = all(dtype != ir.DataType.FLOAT16 for dtype, _ in inputs)
    for position, (dtype, shape) in enumerate(_output_types(body, inputs)):
        # It takes no type without a rank.
        if dtype and shape is not None and not (may_be_promoted and dtype == ir.DataType.FLOAT16):
            _set_output(context, position, dtype, len(shape))


def _input_type(context: Handle, position: int) -> TensorType:
    value = read_tensor_value("", ort_api.get_handle("ShapeInferContext_GetInputTypeShape", context, position))
    # Here an operand of unknown rank looks like a scalar.
    return _type_of(value.dtype, value.shape or None)


def _type_of(dtype: int | None, shape: ir.Shape | None) -> TensorType:
    return dtype or 0, None if shape is None else tuple(size if isinstance(size, int) else None for size in shape)


@lru_cache(maxsize=1024)  # ONNX Runtime asks again after every change to the graph
def _output_types(body: Body, inputs: tuple[TensorType, ...]) -> list[TensorType]:
    protos = [onnx.helper.make_tensor_type_proto(dtype, shape) for dtype, shape in inputs]
    try:
        outputs = onnx.shape_inference.infer_function_output_types(body.function, protos, [])
    except onnx.shape_inference.InferenceError:
        return []
    return [
        _type_of(proto.tensor_type.elem_type, ir.serde.deserialize_type_proto_for_shape(proto)) for proto in outputs
    ]


def _set_output(context: Handle, position: int, dtype: int, rank: int) -> None:
    """A size with a new name yields to whatever the model declares, and is not taken to equal any other."""
    names = (c_char_p * rank)(*(f"hexopt_{next(_dimension_numbers)}".encode() for _ in range(rank)))
    with ort_api.owned("TensorTypeAndShapeInfo", "CreateTensorTypeAndShapeInfo") as info:
        ort_api.call("SetTensorElementType", info, dtype)
        ort_api.call("SetDimensions", info, (c_int64 * rank)(*[-1] * rank), rank)
        ort_api.call("SetSymbolicDimensions", info, names, rank)
        ort_api.call("ShapeInferContext_SetOutputTypeShape", context, position, info)
