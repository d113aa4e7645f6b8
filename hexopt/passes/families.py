"""Families of operators that passes and rules treat alike."""

from collections.abc import Iterable
from typing import Any

from onnx_ir import Value

from hexopt.rewrite import AnyOf, Builder
from hexopt.rewrite.pattern import Op, Pattern

# Each element of the result depends on the same element of the only operand.
UNARY = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Cast", "Ceil", "Celu", "Cos", "Cosh"),
    *("Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "IsInf", "IsNaN", "LeakyRelu", "Log", "Mish"),
    *("Neg", "Not", "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus"),
    *("Softsign", "Sqrt", "Swish", "Tan", "Tanh", "ThresholdedRelu"),
)
# The same with two operands, either of which may be broadcast.
BINARY = (
    *("Add", "And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Equal", "Greater", "GreaterOrEqual"),
    *("Less", "LessOrEqual", "Mod", "Mul", "Or", "Pow", "Sub", "Xor"),
)
VARIADIC = ("Max", "Mean", "Min", "Sum")
RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
# Over a single element, these give that element.
PLAIN_REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
REDUCTIONS = (*PLAIN_REDUCTIONS, "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")
# Those that a GPU may multiply in less than float32.
PRODUCTS = ("Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
# These read the shape of their operand, and not its elements.
MEASURING = ("Shape", "Size")
CONTROL_FLOW = ("If", "Loop", "Scan")


def one_of(op_types: Iterable[str], *operands: Pattern, **fields: Any) -> AnyOf:
    """Any of these operators, whatever its attributes. `fields` are those of `Op`."""
    return AnyOf(*(Op(op_type, operands, {}, ignores_attributes=True, **fields) for op_type in op_types))


def with_operand(build: Builder, result: Value, old: Value, new: Value) -> Value:
    """Whichever operator computes `result`, with one operand exchanged."""
    node = result.producer()
    assert node is not None
    return build.like(result, *(new if operand is old else operand for operand in node.inputs))
