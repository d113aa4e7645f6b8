"""ONNX Runtime's types, tensors and attributes as onnx_ir's."""

import ctypes
from contextlib import suppress
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import onnx_ir as ir

from hexopt.ep import ort_api
from hexopt.ep.ort_api import Handle

# ONNX Runtime numbers element types as ONNX does, up to this one.
LAST_COMMON_TYPE = ir.DataType.FLOAT4E2M1


class AttributeType(IntEnum):
    """The members of OrtOpAttrType that have a value to read."""

    INT = 1
    INTS = 2
    FLOAT = 3
    FLOATS = 4
    STRING = 5
    STRINGS = 6
    TENSOR = 8


@dataclass(frozen=True)
class TensorView:
    """An OrtValue in host memory. Nothing is copied, so it is valid only as long as the value."""

    dtype: ir.DataType
    shape: tuple[int, ...]
    address: int
    size: int  # in bytes

    @classmethod
    def of(cls, value: Handle) -> "TensorView":
        dtype, dims, rank = c_int(), POINTER(c_int64)(), c_size_t()
        ort_api.call("GetTensorElementTypeAndShapeDataReference", value, byref(dtype), byref(dims), byref(rank))
        address = ort_api.get_handle("GetTensorData", value)
        size = ort_api.get(c_size_t, "GetTensorSizeInBytes", value) if holds_numbers(dtype.value) else 0
        return cls(ir.DataType(dtype.value), tuple(dims[axis] for axis in range(rank.value)), address, size)

    def tensor(self, name: str | None = None, *, copy: bool) -> ir.TensorProtocol:
        raw = np.ctypeslib.as_array((ctypes.c_uint8 * self.size).from_address(self.address))
        raw = raw.copy() if copy or not self.size else raw
        raw.flags.writeable = False
        if self.dtype.bitwidth < 8:
            return ir.PackedTensor(raw, self.dtype, shape=self.shape, name=name)
        return ir.Tensor(raw.view(self.dtype.numpy()).reshape(self.shape), self.dtype, name=name)


def holds_numbers(dtype: int | None) -> bool:
    return dtype is not None and ir.DataType.UNDEFINED < dtype <= LAST_COMMON_TYPE and dtype != ir.DataType.STRING


def read_value(name: str, type_info: Handle) -> ir.Value:
    """A value with the type and shape that ONNX Runtime knows. One that is no tensor has neither."""
    return read_tensor_value(name, type_info and ort_api.get_handle("CastTypeInfoToTensorInfo", type_info))


def read_tensor_value(name: str, info: Handle) -> ir.Value:
    dtype = info and ort_api.get(c_int, "GetTensorElementType", info)
    if not ir.DataType.UNDEFINED < dtype <= LAST_COMMON_TYPE:
        return ir.Value(name=name)
    return ir.Value(name=name, type=ir.TensorType(ir.DataType(dtype)), shape=_read_shape(info))


def _read_shape(info: Handle) -> ir.Shape | None:
    if not ort_api.call("TensorTypeAndShape_HasShape", info):
        return None
    rank = ort_api.get(c_size_t, "GetDimensionsCount", info)
    sizes, names = (c_int64 * rank)(), (c_char_p * rank)()
    ort_api.call("GetDimensions", info, sizes, rank)
    ort_api.call("GetSymbolicDimensions", info, names, rank)
    return ir.Shape(
        [size if size >= 0 else ort_api.decode(name) or None for size, name in zip(sizes, names, strict=True)]
    )


def read_attribute(attribute: Handle) -> ir.Attr | None:
    """None for an attribute that the C API cannot show: a graph, a type, a sparse tensor or a tensor of strings."""
    name = ort_api.get_text("OpAttr_GetName", attribute)
    try:
        kind = AttributeType(ort_api.get(c_int, "OpAttr_GetType", attribute))
    except (ort_api.OrtError, ValueError):
        return None
    if kind is AttributeType.TENSOR:
        return _read_tensor_attribute(name, attribute)
    data = _read_bytes(attribute, kind)
    match kind:
        case AttributeType.INT:
            return ir.AttrInt64(name, np.frombuffer(data, np.int64).item())
        case AttributeType.INTS:
            return ir.AttrInt64s(name, np.frombuffer(data, np.int64).tolist())
        case AttributeType.FLOAT:
            return ir.AttrFloat32(name, np.frombuffer(data, np.float32).item())
        case AttributeType.FLOATS:
            return ir.AttrFloat32s(name, np.frombuffer(data, np.float32).tolist())
        case AttributeType.STRING:
            return ir.AttrString(name, ort_api.decode(data))
        case AttributeType.STRINGS:
            return ir.AttrStrings(name, [ort_api.decode(text) for text in data.split(b"\0")[:-1]])


def _read_bytes(attribute: Handle, kind: AttributeType) -> bytes:
    size = c_size_t()
    with suppress(ort_api.OrtError):  # with no room, it fails and says how much it needs
        ort_api.call("ReadOpAttr", attribute, kind, None, 0, byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    ort_api.call("ReadOpAttr", attribute, kind, buffer, size.value, byref(size))
    return buffer.raw


def _read_tensor_attribute(name: str, attribute: Handle) -> ir.Attr | None:
    with ort_api.owned("Value", "OpAttr_GetTensorAttributeAsOrtValue", attribute) as value:
        view = TensorView.of(value)
        return ir.AttrTensor(name, view.tensor(copy=True)) if holds_numbers(view.dtype) else None
