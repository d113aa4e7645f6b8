"""GELU, SiLU and the hard activations."""

import math
from collections.abc import Iterable

from onnx_ir import Value

from hexopt.graph.edit import is_unshared
from hexopt.passes.composites.formulas import (
    FLOATS,
    Term,
    is_close,
    is_polynomial,
    operands,
    source,
    terms_of,
)
from hexopt.passes.opset.convert import KERNEL_ENDS
from hexopt.rewrite import Builder, Maybe, op, rule

_GELU_SLOPE = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715
_HARD_SWISH_ALPHA, _HARD_SWISH_BETA = 1 / 6, 0.5

_PRODUCTS = (op.Mul("a", "b"), op.Div("a", "b"))


@rule(*_PRODUCTS, opset=20)
def raise_gelu(build: Builder) -> Value:
    """x / 2 * (1 + erf(x / sqrt(2))), or its approximation with tanh, is a Gelu."""
    terms = terms_of(build.result)
    x, gate, argument = _gated(build, terms, "Erf", "Tanh")
    dtype, exact = build.dtype(x), source(gate, "Erf") is not None
    build.require(is_polynomial(terms, {(x,): 0.5, (x, gate): 0.5}, dtype), "it is not x / 2 * (1 + gate)")
    wanted: dict[tuple[Value, ...], float] = (
        {(x,): math.sqrt(0.5)} if exact else {(x,): _GELU_SLOPE, (x, x, x): _GELU_SLOPE * _GELU_CUBIC}
    )
    build.require(is_polynomial(terms_of(argument), wanted, dtype), "the gate has another argument")
    return build.Gelu(x, approximate=None if exact else "tanh")


@rule(op.Mul("a", "b"), opset=24, target="onnx")
def raise_swish(build: Builder) -> Value:
    """x * sigmoid(alpha * x) is a Swish, which with alpha 1 is SiLU."""
    build.require(build.opset < KERNEL_ENDS["Swish"], "ONNX Runtime cannot run the operator at this opset")
    terms = terms_of(build.result)
    x, gate, argument = _gated(build, terms, "Sigmoid")
    inner = terms_of(argument)
    alpha = 1.0 if argument is x else float(inner[0].coefficient)
    build.require(is_polynomial(terms, {(x, gate): 1}, build.dtype(x)), "it is not x * gate")
    build.require(argument is x or is_polynomial(inner, {(x,): alpha}, build.dtype(x)), "the gate has another argument")
    return build.Swish(x, alpha=None if alpha == 1 else alpha)


@rule(*_PRODUCTS, op.Clip("a", Maybe("low"), Maybe("high")).any_attributes())
def raise_hard_sigmoid(build: Builder) -> Value:
    """clip(a * x + b, 0, top) / top is a HardSigmoid."""
    term, *others = terms_of(build.result)
    build.require(not others and len(term.factors) == 1 and term.factors[0].exponent == 1, "it is no scaled Clip")
    build.require(source(term.factors[0].value, "Clip"), "there is no Clip")
    x, alpha, beta, top = _ramp(build, term.factors[0].value)
    build.require(is_close(term.coefficient * top, 1, build.dtype(x)), "it does not rise to 1")
    _require_elementwise(build, x)
    return build.HardSigmoid(x, alpha=alpha, beta=beta)


@rule(*_PRODUCTS, opset=14)
def raise_hard_swish(build: Builder) -> Value:
    """x * clip(x + 3, 0, 6) / 6 is a HardSwish."""
    terms = terms_of(build.result)
    x, gate, _ = _gated(build, terms, "Clip", "HardSigmoid")
    argument, alpha, beta, top = _ramp(build, gate)
    dtype = build.dtype(x)
    build.require(argument is x and is_polynomial(terms, {(x, gate): 1 / top}, dtype), "it is not x * gate(x)")
    usual = is_close(alpha, _HARD_SWISH_ALPHA, dtype) and is_close(beta, _HARD_SWISH_BETA, dtype)
    build.require(usual, "the gate has another slope or offset")
    return build.HardSwish(x)


def _gated(build: Builder, terms: Iterable[Term], *gates: str) -> tuple[Value, Value, Value]:
    """For a formula in just one value and one gate: that value, the gate, and the gate's argument."""
    values = list(dict.fromkeys(factor.value for term in terms for factor in term.factors))
    for x, gate in (values, values[::-1]) if len(values) == 2 else ():
        if (argument := source(gate, *gates)) is not None and is_unshared(gate):
            _require_elementwise(build, x)
            return x, gate, argument
    return build.decline(f"it is not one value gated by {' or '.join(gates)}")


def _require_elementwise(build: Builder, x: Value) -> None:
    build.require(build.dtype(x) in FLOATS, "it is neither float32 nor float16")
    build.require(build.shape(x) == build.shape(build.result), "a constant adds an axis")


def _ramp(build: Builder, gate: Value) -> tuple[Value, float, float, float]:
    """The x, alpha, beta and top for which `gate` is top * HardSigmoid(x, alpha, beta)."""
    if (x := source(gate, "HardSigmoid")) is not None:
        return x, build.parameter(gate, "alpha"), build.parameter(gate, "beta"), 1.0
    line = operands(gate)[0]
    low, top = build.parameter(gate, "min"), build.parameter(gate, "max")
    build.require(low == 0 and isinstance(top, float) and 0 < top < math.inf, "the Clip does not rise from 0")
    build.require(is_unshared(line) and (gate is build.result or is_unshared(gate)), "a step is also read elsewhere")
    match sorted(terms_of(line), key=lambda term: len(term.factors)):
        case [Term(offset, ()), Term(slope, [(x, 1)])]:
            return x, slope / top, offset / top, top
    return build.decline("what is clipped is not a * x + b")
