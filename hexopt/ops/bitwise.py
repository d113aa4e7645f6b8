"""Operators on the bits of a number."""

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.facts import ShapeError
from hexopt.expr.scalar import Scalar, apply
from hexopt.ops.elementwise import elementwise
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, Unsupported

elementwise("BitwiseAnd")(lambda a, b: apply("bitwise_and", a, b))
elementwise("BitwiseOr")(lambda a, b: apply("bitwise_or", a, b))
elementwise("BitwiseXor")(lambda a, b: apply("bitwise_xor", a, b))
elementwise("BitwiseNot")(lambda x: -x - 1)


@elementwise("BitShift")
def bit_shift(x: Scalar, distance: Scalar, *, direction: str) -> Scalar:
    if direction not in ("LEFT", "RIGHT"):
        raise ShapeError("the direction is neither LEFT nor RIGHT")
    return apply(f"shift_{direction.lower()}", x, distance)


@operator("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = DataType(to)
    # A half would pass through float32, which does not keep the bits of a NaN. Few bytes are a bool.
    plain = {x.dtype, dtype} <= scalar.TYPES.difference(scalar.HALVES) and dtype != DataType.BOOL
    if not plain or x.dtype.bitwidth != dtype.bitwidth:
        raise Unsupported(f"the bits of {x.dtype} as {dtype}")
    return Tensor(
        x.facts, dtype, x.shape, lambda index: apply("reinterpret_like", scalar.constant(0, dtype), x.at(index))
    )
