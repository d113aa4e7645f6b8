"""The output sizes of operators that hexopt does not define.

ONNX's inference and ONNX Runtime disagree wherever a size is rounded or broadcast, and a wrong size would be folded
into the model. So a size is known only if it is listed here.
"""

from collections.abc import Sequence

import onnx_ir as ir

from hexopt.expr.facts import ShapeError
from hexopt.expr.size import Size
from hexopt.graph.parameters import UNKNOWN, parameter
from hexopt.ops import TensorInfo, Unsupported
from hexopt.ops.window import explicit_windows

Sizes = Sequence[Size | None]

# ONNX's answer stands for these: each size is a copy of an operand's, an attribute, or an exact sum or product of them.
_PLAIN = frozenset(
    """
    Attention BatchNormalization Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Celu
    Clip Compress ConstantOfShape CumSum DequantizeLinear Det Dropout DynamicQuantizeLinear Expand EyeLike
    GRU GroupNormalization InstanceNormalization IsInf
    LRN LSTM LayerNormalization LpNormalization MatMulInteger Mean MeanVarianceNormalization Mish Mod NonMaxSuppression
    NonZero OneHot PRelu Pow QLinearMatMul QuantizeLinear RMSNormalization RNN RandomNormal RandomNormalLike
    RandomUniform RandomUniformLike ReduceL1 ReduceLogSum ReduceLogSumExp ReverseSequence RoiAlign RotaryEmbedding
    Scatter ScatterElements ScatterND Selu Shrink Softsign Swish ThresholdedRelu TopK CumProd
    """.split()  # noqa: SIM905
)
_QUANTIZED_CONVOLUTIONS = {"ConvInteger": 1, "QLinearConv": 3}  # with the position of the weight
# These come here only with attributes that leave the size of the image in doubt.
_WINDOWED = ("AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool")


def proved_sizes(node: ir.Node, operands: Sequence[TensorInfo | None], inferred: Sizes, opset: int) -> Sizes:
    """`inferred` is ONNX's answer for one output, of which only the rank is always taken."""
    x, unknown = operands[0] if operands else None, [None] * len(inferred)
    if node.op_type in _PLAIN:
        return inferred
    if x is None or len(x.shape) != len(inferred):
        return unknown
    if node.op_type in _WINDOWED:
        return [*inferred[:2], *unknown[2:]]
    if node.op_type in _QUANTIZED_CONVOLUTIONS:
        weight = operands[_QUANTIZED_CONVOLUTIONS[node.op_type]]
        return [*inferred[:2], *(_windows(node, x, weight, opset) or unknown[2:])]
    if node.op_type == "Pad":
        return _padded(node, operands, x.shape, opset) or unknown
    if node.op_type in ("Resize", "Upsample"):
        return _resized(node, operands, x.shape, opset) or unknown
    return unknown


def _windows(node: ir.Node, x: TensorInfo, weight: TensorInfo | None, opset: int) -> Sizes | None:
    if weight is None or parameter(node, "auto_pad", opset) != "NOTSET":
        return None
    settings = (parameter(node, name, opset) for name in ("strides", "dilations", "pads"))
    try:
        places = [window.places for window in explicit_windows(x.shape[2:], weight.shape[2:], *settings)]
    except (ShapeError, Unsupported):
        return None
    return [None if isinstance(size, int) and size < 1 else size for size in places]


def _padded(node: ir.Node, operands: Sequence[TensorInfo | None], shape: Sequence[Size], opset: int) -> Sizes | None:
    given = operands[1] if len(operands) > 1 else None
    pads, axes = given.values if given else parameter(node, "pads", opset), parameter(node, "axes", opset)
    if pads is None or axes is UNKNOWN or not shape:
        return None
    axes = list(range(len(shape))) if axes is None else [axis % len(shape) for axis in axes]
    if len(pads) != 2 * len(set(axes)):
        return None
    added = {axis: pads[at] + pads[at + len(axes)] for at, axis in enumerate(axes)}
    return [extent + added.get(axis, 0) for axis, extent in enumerate(shape)]


def _resized(node: ir.Node, operands: Sequence[TensorInfo | None], shape: Sequence[Size], opset: int) -> Sizes | None:
    crops = parameter(node, "coordinate_transformation_mode", opset) == "tf_crop_and_resize"
    if (
        crops
        or "axes" in node.attributes
        or parameter(node, "keep_aspect_ratio_policy", opset) not in (None, "stretch")
    ):
        return None
    if len(operands) > 3 and operands[3] and len(operands[3].values or ()) == len(shape):
        return operands[3].values
    scales = parameter(node, "scales", opset)
    if not isinstance(scales, list) or len(scales) != len(shape):
        return None
    return [extent * int(scale) if scale in (1, 2, 4, 8) else None for extent, scale in zip(shape, scales, strict=True)]
