"""Operators that take and give levels are written as DequantizeLinear, a float operator and QuantizeLinear.

That is their definition, the one form that the other passes know, and one from which ONNX Runtime rebuilds them.
"""

from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType, Value

from hexopt.expr.index import count
from hexopt.ops.levels import BYTES
from hexopt.passes.families import one_of
from hexopt.passes.quantized.scheme import PER_AXIS_OPSET
from hexopt.rewrite import AnyOf, Builder, Rest, op, rule

_MICROSOFT = "com.microsoft"
_WIDER_TYPES_OPSET = 21

_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "ReduceMean", "Sigmoid", "Softmax")

_Operands = Sequence[Value | None]


def _microsoft(*op_types: str) -> AnyOf:
    return one_of(op_types, Rest("operands"), domain=_MICROSOFT)


@rule(_microsoft("QuantizeLinear", "DequantizeLinear"), opset=_WIDER_TYPES_OPSET, target="cuda")
def standardize_quantization(build: Builder, operands: _Operands) -> Value:
    """ONNX Runtime's own QuantizeLinear and DequantizeLinear are the standard ones."""
    return build.node(build.anchor.op_type, *operands, **_attributes(build))[0]


@rule(op.QLinearConv(Rest("operands")).any_attributes(), _microsoft("QLinearConv"), opset=PER_AXIS_OPSET, target="cuda")
def spell_qlinear_conv(build: Builder, operands: _Operands) -> Value:
    """QLinearConv is a Conv between DequantizeLinear and QuantizeLinear."""
    x, w, (y_scale, y_zero, bias) = _triples(operands, 3)
    inputs = _real(build, *x), _real(build, *w, axis=0), bias and _real(build, bias, build.Mul(x[1], w[1]), axis=0)
    return _levels(build, build.Conv(*inputs, **_attributes(build)), y_scale, y_zero)


@rule(op.QLinearMatMul(Rest("operands")), opset=PER_AXIS_OPSET, target="cuda")
def spell_qlinear_matmul(build: Builder, operands: _Operands) -> Value:
    """QLinearMatMul is a MatMul between DequantizeLinear and QuantizeLinear."""
    a, b, (y_scale, y_zero, _) = _triples(operands, 3)
    return _levels(build, build.MatMul(_real(build, *a), _real(build, *b, axis=-1)), y_scale, y_zero)


@rule(_microsoft("QGemm"), opset=PER_AXIS_OPSET, target="cuda")
def spell_qgemm(build: Builder, operands: _Operands) -> Value:
    """QGemm is a Gemm of dequantized operands. Its bias is added to the integer sums."""
    a, b, (bias, y_scale, y_zero) = _triples(operands, 3)
    attributes = _attributes(build)
    inputs = [_real(build, *a), _real(build, *b, axis=0 if attributes.get("transB") else 1)]
    if bias:
        step = build.Mul(build.Mul(a[1], attributes.get("alpha", 1.0)), b[1])
        is_by_column = build.shape(bias)[-1:] == build.shape(step)
        build.require(is_by_column or count(build.shape(step)) == 1, "the bias is broadcast along the scales")
        inputs.append(_real(build, bias, step, axis=-1))
    y = build.Gemm(*inputs, **attributes)
    return _levels(build, y, y_scale, y_zero, like=a[0]) if y_scale else y


@rule(_microsoft("QLinearAdd", "QLinearMul"), opset=PER_AXIS_OPSET, target="cuda")
def spell_qlinear_arithmetic(build: Builder, operands: _Operands) -> Value:
    """QLinearAdd and QLinearMul are Add and Mul between DequantizeLinear and QuantizeLinear."""
    a, b, (y_scale, y_zero, _) = _triples(operands, 3)
    (y,) = build.node(_float_operator(build), _real(build, *a), _real(build, *b))
    return _levels(build, y, y_scale, y_zero, like=a[0])


@rule(_microsoft(*(f"QLinear{name}" for name in _UNARY)), opset=PER_AXIS_OPSET, target="cuda")
def spell_qlinear_function(build: Builder, operands: _Operands) -> Value:
    """QLinearSigmoid, QLinearSoftmax, the QLinear pools and their like are the float operators between the two."""
    x, (y_scale, y_zero, _) = _triples(operands, 2)
    attributes, real = _attributes(build), _real(build, *x)
    if attributes.pop("opset", PER_AXIS_OPSET) < PER_AXIS_OPSET:
        is_last = attributes.setdefault("axis", 1) in (-1, len(build.shape(real)) - 1)
        build.require(is_last, "the softmax runs over several axes")
    return _levels(build, build.node(_float_operator(build), real, **attributes)[0], y_scale, y_zero, like=x[0])


@rule(_microsoft("QLinearConcat"), opset=PER_AXIS_OPSET, target="cuda")
def spell_qlinear_concat(build: Builder, operands: _Operands) -> Value:
    """QLinearConcat is a Concat between DequantizeLinear and QuantizeLinear."""
    y_scale, y_zero, *rest = operands
    parts = [_real(build, *part) for part in _triples(rest, len(rest) // 3)]
    return _levels(build, build.Concat(*parts, **_attributes(build)), y_scale, y_zero)


@rule(_microsoft("QLinearWhere"), opset=PER_AXIS_OPSET, target="cuda")
def spell_qlinear_where(build: Builder, operands: _Operands) -> Value:
    """QLinearWhere is a Where between DequantizeLinear and QuantizeLinear."""
    a, b, (y_scale, y_zero, _) = _triples(operands[1:], 3)
    return _levels(build, build.Where(operands[0], _real(build, *a), _real(build, *b)), y_scale, y_zero)


@rule(_microsoft("MatMulIntegerToFloat", "DynamicQuantizeMatMul"), opset=PER_AXIS_OPSET, target="cuda")
def spell_scaled_integer_product(build: Builder, operands: _Operands) -> Value:
    """MatMulIntegerToFloat and DynamicQuantizeMatMul are MatMulInteger and the arithmetic around it."""
    padded: _Operands = [*operands, None, None, None]
    a, b, *rest = padded
    if build.anchor.op_type == "DynamicQuantizeMatMul":
        quantized: _Operands = build.node("DynamicQuantizeLinear", a, outputs=3)
        (a, a_scale, a_zero), (b_scale, b_zero, bias) = quantized, rest[:3]
    else:
        a_scale, b_scale, a_zero, b_zero, bias = rest[:5]
    build.require(_is_single(build, a_scale) and _is_single(build, a_zero), "the rows have scales of their own")
    build.require(b_scale and build.dtype(b_scale) == DataType.FLOAT, "the result is not float32")
    sums = build.Cast(build.MatMulInteger(a, b, a_zero, b_zero), to=int(DataType.FLOAT))
    y = build.Mul(sums, build.Mul(a_scale, b_scale))
    return build.Add(y, bias) if bias else y


def _triples(operands: _Operands, number: int) -> list[tuple[Value | None, Value | None, Value | None]]:
    padded = [*operands, *[None] * (3 * number)]
    return [(padded[at], padded[at + 1], padded[at + 2]) for at in range(0, 3 * number, 3)]


def _float_operator(build: Builder) -> str:
    return build.anchor.op_type.removeprefix("QLinear")


def _attributes(build: Builder) -> dict[str, Any]:
    attributes = {name: build.parameter(build.result, name) for name in build.anchor.attributes}
    build.require(not attributes.pop("channels_last", 0), "the channels come last")
    return attributes


def _is_single(build: Builder, parameter: Value | None) -> bool:
    return parameter is None or build.shape(parameter) in ((), (1,))


def _real(
    build: Builder, levels: Value | None, scale: Value | None, zero: Value | None = None, *, axis: int | None = None
) -> Value:
    """`axis` is the one along which the operator lets this operand's scales run."""
    if levels is None or scale is None:
        build.decline("an operand or its scale is missing")
    build.require(build.dtype(scale) == DataType.FLOAT, "a scale is not float32")
    build.require(build.dtype(zero or levels) in (*BYTES, DataType.INT32), "the levels are not integers")
    if _is_single(build, scale) and _is_single(build, zero):
        return build.DequantizeLinear(levels, scale, zero)
    is_vector = all(len(build.shape(each)) <= 1 for each in (scale, zero) if each)
    build.require(axis is not None and is_vector, "the scales run along another axis, or along several")
    if zero and build.shape(zero) != build.shape(scale):
        scale, zero = build.Expand(scale, build.Shape(zero)), build.Expand(zero, build.Shape(scale))
    return build.DequantizeLinear(levels, scale, zero, axis=axis)


def _levels(build: Builder, y: Value, scale: Value | None, zero: Value | None, like: Value | None = None) -> Value:
    """Without a zero point, the levels have the type of `like`."""
    build.require(scale and _is_single(build, scale) and _is_single(build, zero), "the result has not just one scale")
    if zero is None and like is not None:
        zero = build.constant(0, build.dtype(like))
    return build.QuantizeLinear(y, scale, zero)
