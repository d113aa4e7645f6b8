"""Operators that compute each element from the same element of their broadcast operands."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, TypeVar

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.scalar import Constant, Scalar, apply, checked, select, test
from hexopt.ops.halves import Widened
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, Unsupported, pointwise

Formula = TypeVar("Formula", bound=Callable[..., Scalar])


def elementwise(name: str) -> Callable[[Formula], Formula]:
    """Register an operator by its formula for one element."""

    def register(formula: Formula) -> Formula:
        def lowering(*operands: Tensor, **attributes: Any) -> Tensor:
            return pointwise(functools.partial(formula, **attributes), *operands)

        lowering.__signature__ = inspect.signature(formula)  # type: ignore[attr-defined]
        if inspect.isfunction(formula):
            lowering.__module__ = formula.__module__
        operator(name)(lowering)
        return formula

    return register


def real(name: str, *operands: Scalar) -> Scalar:
    """A function of the C math library."""
    if not operands[0].dtype.is_floating_point():
        raise Unsupported(f"{name} of integers")
    return apply(name, *operands)


def _register_math(*op_types: str, function: str | None = None) -> None:
    """Operators that are one function of the C math library, by default that of the same name."""
    for op_type in op_types:
        elementwise(op_type)(functools.partial(_unary, function or op_type.lower()))


def _unary(function: str, x: Scalar) -> Scalar:
    return real(function, x)


_register_math("Ceil", "Erf", "Exp", "Expm1", "Floor", "Log", "Log1p", "Sqrt")
_register_math("Sin", "Cos", "Tan", "Asin", "Acos", "Atan")
_register_math("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh")
_register_math("Round", function="rint")

elementwise("Add")(lambda a, b: a + b)
elementwise("Sub")(lambda a, b: a - b)
elementwise("Mul")(lambda a, b: a * b)
elementwise("Neg")(lambda x: -x)
elementwise("Abs")(lambda x: apply("absolute", x))
elementwise("Reciprocal")(lambda x: 1 / x)
elementwise("Sum")(lambda *xs: functools.reduce(Scalar.__add__, xs))
elementwise("Mean")(lambda *xs: functools.reduce(Scalar.__add__, xs) / len(xs))
elementwise("Max")(lambda *xs: functools.reduce(functools.partial(apply, "maximum"), xs))
elementwise("Min")(lambda *xs: functools.reduce(functools.partial(apply, "minimum"), xs))

elementwise("Equal")(lambda a, b: test("equal", a, b))
elementwise("Less")(lambda a, b: a < b)
elementwise("LessOrEqual")(lambda a, b: a <= b)
elementwise("Greater")(lambda a, b: a > b)
elementwise("GreaterOrEqual")(lambda a, b: a >= b)
elementwise("And")(lambda a, b: a & b)
elementwise("Or")(lambda a, b: a | b)
elementwise("Xor")(lambda a, b: ~test("equal", a, b))
elementwise("Not")(lambda x: ~x)
elementwise("IsNaN")(lambda x: ~test("equal", x, x))
elementwise("Where")(lambda condition, a, b: select(condition, a, b))


def _divisor(b: Scalar) -> Scalar:
    if b.dtype.is_floating_point() or (isinstance(b, Constant) and b.value):
        return b
    return checked(b, ~test("equal", b, 0), 1, "integer division by zero")


@elementwise("Div")
def div(a: Scalar, b: Scalar) -> Scalar:
    return a / _divisor(b)


@elementwise("Mod")
def mod(a: Scalar, b: Scalar, *, fmod: int) -> Scalar:
    rest = apply("remainder", a, _divisor(b))
    if fmod:
        return rest
    rest = select(((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0)), rest + b, rest)
    return real("copysign", rest, b) if a.dtype.is_floating_point() else rest  # which signs a zero


@elementwise("Pow")
def power(base: Scalar, exponent: Scalar) -> Scalar:
    if isinstance(exponent, Constant) and exponent.value in (2, 3):
        return base * base if exponent.value == 2 else base * base * base
    if base.dtype.is_integer() and exponent.dtype.is_integer():
        return apply("integer_power", base, exponent)
    # A float32 would lose whether a large integer is odd.
    wide = base.dtype if exponent.dtype == base.dtype else DataType.DOUBLE
    result = real("pow", scalar.cast(base, wide), scalar.cast(exponent, wide))
    if base.dtype.is_integer():
        # CUDA's `pow` may miss a whole number in its last bits, and the cast would then take 1 off.
        whole = real("rint", result)
        result = select(apply("absolute", result - whole) <= apply("absolute", whole) * 2**-50, whole, result)
    return scalar.cast(result, base.dtype)


@elementwise("IsInf")
def is_inf(x: Scalar, *, detect_negative: int, detect_positive: int) -> Scalar:
    if x.dtype not in scalar.TYPES:
        raise Unsupported(f"IsInf of {x.dtype}")
    # Nothing equals NaN.
    low, high = -math.inf if detect_negative else math.nan, math.inf if detect_positive else math.nan
    return test("equal", x, low) | test("equal", x, high)


@elementwise("Sign")
def sign(x: Scalar) -> Scalar:
    return select(x > 0, 1, select(x < 0, -1, x))


@elementwise("Relu")
def relu(x: Scalar) -> Scalar:
    return select(x < 0, 0, x)


@elementwise("LeakyRelu")
def leaky_relu(x: Scalar, *, alpha: float) -> Scalar:
    return select(x < 0, x * alpha, x)


@elementwise("PRelu")
def p_relu(x: Scalar, slope: Scalar) -> Scalar:
    return select(x < 0, x * slope, x)


@elementwise("Elu")
def elu(x: Scalar, *, alpha: float) -> Scalar:
    return select(x < 0, real("expm1", x) * alpha, x)


@elementwise("Selu")
def selu(x: Scalar, *, alpha: float, gamma: float) -> Scalar:
    return elu(x, alpha=alpha) * gamma


@elementwise("Celu")
def celu(x: Scalar, *, alpha: float) -> Scalar:
    return select(x < 0, real("expm1", x / alpha) * alpha, x)


@elementwise("Shrink")
def shrink(x: Scalar, *, bias: float, lambd: float) -> Scalar:
    """ONNX's function for it would round the attributes to the type of an integer."""
    wide = x if x.dtype.is_floating_point() else scalar.cast(x, DataType.DOUBLE)
    return scalar.cast(select(wide < -lambd, wide + bias, select(wide > lambd, wide - bias, 0)), x.dtype)


@elementwise("Sigmoid")
def sigmoid(x: Scalar) -> Scalar:
    return 1 / (1 + real("exp", -x))


@elementwise("HardSigmoid")
def hard_sigmoid(x: Scalar, *, alpha: float, beta: float) -> Scalar:
    return apply("minimum", apply("maximum", x * alpha + beta, 0), 1)


@elementwise("HardSwish")
def hard_swish(x: Scalar) -> Scalar:
    return x * hard_sigmoid(x, alpha=1 / 6, beta=0.5)


@elementwise("Softplus")
def softplus(x: Scalar) -> Scalar:
    return relu(x) + real("log1p", real("exp", -apply("absolute", x)))


@elementwise("Mish")
def mish(x: Scalar) -> Scalar:
    return x * real("tanh", softplus(x))


@elementwise("Gelu")
def gelu(x: Scalar, *, approximate: str) -> Scalar:
    if approximate == "tanh":
        return x * 0.5 * (1 + real("tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)))
    return x * 0.5 * (1 + real("erf", x * math.sqrt(0.5)))


@operator("Clip")
def clip_to_attributes(x: Tensor, *, min: float, max: float) -> Tensor:
    return clip(x, *(Tensor.literal(x.facts, x.dtype, (), [bound]) for bound in (min, max)))


@operator("Clip", since=11)
def clip(x: Tensor, low: Tensor | None, high: Tensor | None) -> Tensor:
    def limit(bound: Tensor | None, otherwise: float) -> Scalar:
        return scalar.constant(otherwise, x.dtype) if bound is None else bound.flat(0)

    # An omitted bound is the type's largest finite value, so it does clip an infinity.
    low_limit, high_limit = map(limit, (low, high), scalar.finite_range(x.dtype))
    return pointwise(lambda value: apply("minimum", apply("maximum", value, low_limit), high_limit), x)


@operator("Cast")
def cast(x: Tensor, *, to: int) -> Tensor:
    dtype = DataType(to)
    if x.dtype in scalar.HALVES and dtype == DataType.FLOAT:
        return Widened(x)
    if x.dtype == DataType.DOUBLE and dtype in scalar.HALVES:
        x = pointwise(lambda value: apply("round_to_odd", value), x)  # the way there leads through float32
    return Tensor(x.facts, dtype, x.shape, lambda index: scalar.cast(x.at(index), dtype))


@operator("CastLike")
def cast_like(x: Tensor, target: Tensor) -> Tensor:
    return cast(x, to=target.dtype)
