"""Chains of casts."""

import numpy as np
from onnx_ir import DataType, Value

from hexopt.expr.scalar import TYPES
from hexopt.rewrite import Builder, Exactly, Var, op, rule

# The bits of each float's significand and exponent.
_FLOAT_BITS = {DataType.FLOAT16: (11, 5), DataType.BFLOAT16: (8, 8), DataType.FLOAT: (24, 8), DataType.DOUBLE: (53, 11)}


def _holds(wide: DataType, narrow: DataType) -> bool:
    """Whether every value of one type is a value of another."""
    if narrow in _FLOAT_BITS:
        return wide in _FLOAT_BITS and all(w >= n for w, n in zip(_FLOAT_BITS[wide], _FLOAT_BITS[narrow], strict=True))
    if wide in _FLOAT_BITS:
        return narrow.bitwidth <= _FLOAT_BITS[wide][0]
    return bool(np.can_cast(narrow.numpy(), wide.numpy()))


@rule(op.CastLike("x", "like"))
def resolve_cast_like(build: Builder, x: Value, like: Value) -> Value:
    """A CastLike to a known type is a Cast, which needs no second operand."""
    return build.Cast(x, to=int(build.dtype(like)))


@rule(op.Cast(op.Cast(Var("x", dtype=tuple(TYPES)), to="middle"), to="last"), opset=7)
def merge_casts(build: Builder, x: Value, middle: int, last: int) -> Value:
    """Two casts in a row are one, if the first loses nothing."""
    source, via, target = build.dtype(x), DataType(middle), DataType(last)
    build.require(via in TYPES and target in TYPES, "a type is not a plain number")
    build.require(_holds(via, source), f"{via} does not hold every {source}")
    # Out of range, an integer wraps around and a float need not.
    wraps = source.is_integer() and target.is_integer() and not _holds(target, source)
    build.require(not (wraps and via.is_floating_point()), f"a {via} may not wrap around as an integer does")
    return x if source == target else build.Cast(x, to=last)


@rule(op.Range(Exactly(0), op.Cast(Var("length", dtype=DataType.INT64), to="to"), Exactly(1)), target="cuda")
def count_in_integers(build: Builder, length: Value, to: int) -> Value:
    """Positions that are counted in floats are counted in integers and then cast, so that their number stays known."""
    # A float32 is exact up to 2**24, and a runtime that counts in it gets no further.
    build.require(to in (DataType.FLOAT, DataType.DOUBLE), "the type would round the length")
    build.require(build.info(length).values is not None, "the length depends on data")
    zero, one = (build.constant(number, DataType.INT64) for number in (0, 1))
    return build.Cast(build.Range(zero, length, one), to=to)
