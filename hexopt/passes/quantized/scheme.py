"""How a QuantizeLinear or a DequantizeLinear relates integer levels to real numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx_ir import DataType, Value

from hexopt.expr.index import count
from hexopt.graph.constants import constant_of
from hexopt.rewrite import Builder, Rest, op
from hexopt.rewrite.pattern import Op, Pattern

PER_AXIS_OPSET = 13  # from which a scale may have an axis, moves take bytes, and Softmax works along one axis


def dequantized(levels: Pattern, name: str) -> Op:
    """Any DequantizeLinear, whose result is captured as `name`."""
    return op.DequantizeLinear(levels, Rest(f"{name}_parameters")).any_attributes().named(name)


def quantized(real: Pattern) -> Op:
    return op.QuantizeLinear(real, Rest("parameters")).any_attributes()


@dataclass(frozen=True)
class Scheme:
    result: Value  # of the node that has this scheme
    scale: Value
    zero: Value | None
    axis: int | None  # counted from the front; None if one scale serves the whole tensor
    block: int
    levels: DataType
    real: DataType

    @staticmethod
    def of(build: Builder, result: Value) -> "Scheme":
        node = result.producer()
        assert node is not None
        operand, scale, zero, *_ = *node.inputs, None, None
        if operand is None or scale is None:
            build.decline("the scale is missing")
        levels, real = (result, operand) if node.op_type == "QuantizeLinear" else (operand, result)
        build.require(build.dtype(scale) == build.dtype(real), "the scale has another type than the real numbers")
        build.require(not node.attributes.get_int("precision", 0), "the division has a precision of its own")
        block, axis = node.attributes.get_int("block_size", 0), None
        if block or count(build.shape(scale)) != 1:
            rank, axis = len(build.shape(result)), node.attributes.get_int("axis", 1)
            build.require(-rank <= axis < rank, "the axis is out of range")
            axis %= rank
        return Scheme(result, scale, zero, axis, block, build.dtype(levels), build.dtype(real))

    def applied(self, build: Builder, operand: Value, axis: int | None) -> Value:
        """The same operator on another operand, in which the scales run along `axis`."""
        return build.like(self.result, operand, self.scale, self.zero, axis=axis)

    def scales(self, build: Builder) -> np.ndarray:
        """With no axis if there is only one."""
        return build.array(self.scale).reshape(()) if self.axis is None else build.array(self.scale)

    def zeros(self, build: Builder) -> np.ndarray:
        """In the shape of the scales."""
        shape = () if self.axis is None else self.scales(build).shape
        return build.array(self.zero).reshape(shape) if self.zero else np.zeros(shape, self.levels.numpy())

    def spread(self, parameter: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """The scales or the zero points, shaped to broadcast against their tensor."""
        if self.axis is None:
            return parameter
        if self.block:
            return parameter.take(np.arange(shape[self.axis]) // self.block, self.axis)
        return parameter.reshape(-1, *(1,) * (len(shape) - self.axis - 1))

    def equals(self, build: Builder, other: "Scheme") -> bool:
        if (self.axis, self.block, self.levels, self.real) != (other.axis, other.block, other.levels, other.real):
            return False
        if (self.scale, self.zero) == (other.scale, other.zero):
            return True
        parameters = filter(None, (self.scale, self.zero, other.scale, other.zero))
        return (
            all(constant_of(each) is not None for each in parameters)
            and np.array_equal(self.scales(build), other.scales(build))
            and np.array_equal(self.zeros(build), other.zeros(build))
        )
