"""The classes of operators that matter to rounding."""

import onnx_ir as ir

from hexopt.passes.families import PRODUCTS, RESHAPES

RECURRENT = frozenset(["GRU", "LSTM", "RNN"])
ALIASING = frozenset([*RESHAPES, "Identity"])
# Each element of a result is one of an operand.
MOVES = ALIASING | {
    *("CenterCropPad", "Compress", "Concat", "DepthToSpace", "Expand", "Gather", "GatherElements", "GatherND", "Pad"),
    *("ReverseSequence", "Slice", "SpaceToDepth", "Split", "Tile", "Transpose", "Trilu", "Where"),
}
# These compute in float32 whatever their operands are, as their attribute `stash_type` says.
STASHING_NORMS = frozenset(["GroupNormalization", "LayerNormalization", "RMSNormalization"])
NORMS = STASHING_NORMS | {"InstanceNormalization", "LpNormalization", "MeanVarianceNormalization", "Softmax"}
# Their results are of ordinary size, however large or small their operands are.
BOUNDED = NORMS | {"Atan", "Cos", "Erf", "HardSigmoid", "Hardmax", "Sigmoid", "Sign", "Sin", "Softsign", "Tanh"}
# Their results may be far larger or smaller than their operands.
AMPLIFYING = frozenset(
    [
        *("Cosh", "CumProd", "CumSum", "Exp", "Pow", "Reciprocal", "Sinh"),
        *("ReduceL1", "ReduceL2", "ReduceProd", "ReduceSum", "ReduceSumSquare"),
    ]
)
# The others that lose no more in half precision than the rounding of their results.
HARMLESS = frozenset(
    [
        *("Abs", "Add", "Celu", "Clip", "Div", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Max"),
        *("Mean", "Min", "Mish", "Mul", "Neg", "PRelu", "Relu", "Selu", "Sigmoid", "Sign", "Softsign", "Sub", "Sum"),
        *("Swish", "Tanh", "ThresholdedRelu", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin", "Resize"),
        *("RotaryEmbedding", "ScatterElements", "ScatterND", "TensorScatter"),
    ]
)


def op_of(node: ir.Node | None) -> str:
    """Empty for anything but a standard operator."""
    return node.op_type if node is not None and node.domain == "" else ""


def factor_count(op: str) -> int:
    """How many of a product's first inputs are multiplied."""
    return 3 if op == "Attention" else 2


def factors(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs[: factor_count(node.op_type)] if value is not None]


def is_product(node: ir.Node) -> bool:
    op = op_of(node)
    return op in PRODUCTS and (op != "Einsum" or len(node.inputs) == 2)
