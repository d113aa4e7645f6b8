"""How types, constants and primitive operations are written in CUDA C++. `cuda/arithmetic.cuh` has the rest."""

import math
from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType

from hexopt.expr.scalar import INTEGERS, NIBBLES, Constant

TYPES = {
    DataType.BOOL: "bool",
    DataType.FLOAT16: "Half",
    DataType.BFLOAT16: "BFloat",
    DataType.FLOAT: "float",
    DataType.DOUBLE: "double",
} | {dtype: dtype.name.capitalize() for dtype in (*INTEGERS, *NIBBLES)}

_OPERATORS = {
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "{} == {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "bitwise_and": "{} & {}",
    "bitwise_or": "{} | {}",
    "bitwise_xor": "{} ^ {}",
    "not": "!{}",
    "select": "{} ? {} : {}",
    "round_to_float16": "float(Half({}))",
    "round_to_bfloat16": "float(BFloat({}))",
    "remainder": "truncated_remainder({}, {})",
}
# On integers these stay calls, to functions that wrap around where C++ would be undefined.
_FLOAT_OPERATORS = {"add": "{} + {}", "subtract": "{} - {}", "divide": "{} / {}", "negate": "-{}"}


def operation(name: str, dtype: DataType, operands: Sequence[str]) -> str:
    if name == "cast":
        return f"convert<{TYPES[dtype]}>({operands[0]})"
    template = _OPERATORS.get(name) or (_FLOAT_OPERATORS.get(name) if dtype.is_floating_point() else None)
    return template.format(*operands) if template else f"{name}({', '.join(operands)})"


def combiner(name: str, dtype: DataType) -> str:
    """A primitive of two operands as a function object."""
    return f"[](auto a, auto b) {{ return {operation(name, dtype, ['a', 'b'])}; }}"


def literal(constant: Constant) -> str:
    dtype, value = constant.dtype, constant.value
    if dtype == DataType.BOOL:
        return "true" if value else "false"
    if not dtype.is_floating_point():
        return f"{TYPES[dtype]}({value if abs(value) < 2**31 else f'{int(value) % 2**64:#x}ull'})"
    if math.isfinite(value):
        digits = f"{np.float32(abs(value))!s}f" if dtype == DataType.FLOAT else repr(abs(value))
    else:
        digits = f"{TYPES[dtype]}({'infinity' if math.isinf(value) else 'not_a_number'}())"
    return f"(-{digits})" if math.copysign(1, value) < 0 else digits
