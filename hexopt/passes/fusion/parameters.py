"""Which scales and zero points are written into a fused node's function, and which are its operands.

Zero points of 0 are written, since kernels skip work for them. The others differ from layer to layer, and as operands
they let equal layers share one function and one compiled kernel.
"""

import onnx_ir as ir

_POSITIONS = {"QuantizeLinear": 1, "DequantizeLinear": 1, "MatMulInteger": 2, "ConvInteger": 2}  # of the first
_ZERO_POINTS = (ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT16, ir.DataType.UINT16, ir.DataType.INT32)


def is_parameter(node: ir.Node, value: ir.Value) -> bool:
    return node.op_type in _POSITIONS and value in node.inputs[_POSITIONS[node.op_type] :]


def is_all_zeros(tensor: ir.TensorProtocol) -> bool:
    """Of the types of zero points."""
    return tensor.dtype in _ZERO_POINTS and not tensor.numpy().any()
