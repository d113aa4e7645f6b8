"""The inputs whose values, and not only their shapes, decide the shape of an operator's result."""

import onnx_ir as ir

# Short vectors, which the host needs in order to lower the operator.
_READ = {
    **dict.fromkeys(["AffineGrid", "CenterCropPad", "Col2Im", "CumProd", "CumSum", "Expand", "OneHot"], (1,)),
    **dict.fromkeys(["Reshape", "Split", "SplitToSequence", "Squeeze", "Tile", "TopK", "Unsqueeze", "Upsample"], (1,)),
    **dict.fromkeys(["ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean"], (1,)),
    **dict.fromkeys(["ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"], (1,)),
    **dict.fromkeys(["BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"], (0,)),
    **dict.fromkeys(["DFT", "Resize", "Slice", "STFT"], (1, 2, 3, 4)),
    **dict.fromkeys(["MelWeightMatrix", "Range"], (0, 1, 2, 3, 4)),
    "Pad": (1, 3),
}
# Data, of which only a count reaches the host.
_COUNTED = {"Compress": (1,), **dict.fromkeys(["NonMaxSuppression", "NonZero", "Unique"], (0, 1, 2, 3, 4))}


def deciding_inputs(node: ir.Node) -> dict[int, ir.Value]:
    """By position."""
    positions = _READ.get(node.op_type) or _COUNTED.get(node.op_type, ()) if node.domain == "" else ()
    return {position: value for position, value in enumerate(node.inputs) if value and position in positions}


def is_counted(node: ir.Node, dtype: ir.DataType) -> bool:
    """Whether a kernel must find the length of the node's result before another fills it. `dtype` is its first input's.

    A range of floats could be read back instead, but each new value would then be written into a new kernel.
    """
    return node.domain == "" and (node.op_type in _COUNTED or (node.op_type == "Range" and dtype.is_floating_point()))


def counted_axis(node: ir.Node) -> int:
    """The axis of a counted node's result that is as long as the count."""
    return node.attributes.get_int("axis", -1)
