"""Instruction selection: expressions of several primitives for which the GPU has something cheaper.

A kernel is *narrow* if all that it stores are halves. It may use the hardware's own exponential, reciprocal and inverse
root: their relative error of at most 1e-5 is a fiftieth of a float16's rounding. Exact quotients stay exact.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from onnx_ir import DataType

from hexopt.expr.scalar import HALVES, Apply, Constant, Load, Scalar


class Form(NamedTuple):
    template: str
    operands: Sequence[Scalar]
    absorbed: Sequence[Scalar] = ()  # which the template computes itself


def forms(value: Apply, *, is_narrow: bool) -> Iterator[Form]:
    if value.dtype != DataType.FLOAT:
        return
    for operands in (value.operands, value.operands[::-1]):
        match value.name, operands:
            case "add", (Apply(name="erf", operands=inner) as erf, Constant(value=1)):
                yield Form("one_plus_erf({})", inner, [erf])
            # A half's product is rounded more coarsely in ONNX, so nothing can count on its rounding to float32.
            case "add", (Apply(name="multiply", operands=factors) as product, Load() as addend):
                if addend.buffer.dtype in HALVES:
                    yield Form("fmaf({}, {}, {})", [*factors, addend], [product])
    match value.name, value.operands:
        case "exp", operands if is_narrow:
            yield Form("__expf({})", operands)
        case "divide", (Constant(value=1), Apply(name="sqrt", operands=inner) as root) if is_narrow:
            yield Form("rsqrtf({})", inner, [root])
        case "divide", (Constant(value=1), Apply(name="add", operands=terms) as total) if is_narrow:
            if any(isinstance(term, Apply) and term.name == "exp" for term in terms):
                yield Form("__fdividef(1, {})", [total])
