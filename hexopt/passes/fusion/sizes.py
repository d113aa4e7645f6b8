"""Symbolic sizes, written as ordinary ONNX operators."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from hexopt.expr.size import Call, Size, Symbol, is_nonnegative
from hexopt.ops import TensorInfo

_INTEGER_CONSTANTS = 9  # the first opset whose Constant may hold integers
_INTEGER_ARITHMETIC = 12  # the first with int64 in each operator used here


def can_spell(info: TensorInfo, opset: int) -> bool:
    """Whether a function of this opset can rebuild a value that is known from sizes."""
    if info.values is None:
        return True
    return opset >= (_INTEGER_CONSTANTS if all(isinstance(size, int) for size in info.values) else _INTEGER_ARITHMETIC)


class NodeMaker(Protocol):
    def constant(self, contents: np.ndarray) -> ir.Value: ...
    def node(self, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value: ...


class SizeSpeller:
    """Builds each distinct size once, as an int64 vector of length 1."""

    def __init__(self, maker: NodeMaker, find: Callable[[Size], ir.Value | None]) -> None:
        """`find` may supply any size. It must supply every symbol."""
        self._maker, self._find = maker, find
        self.size = functools.cache(self._size)
        self.vector = functools.cache(self._vector)
        self._shape = functools.cache(lambda value: maker.node("Shape", value))

    def element(self, vector: ir.Value, position: int) -> ir.Value:
        return self._maker.node("Gather", vector, self.size(position))

    def dimension(self, value: ir.Value, axis: int) -> ir.Value:
        return self.element(self._shape(value), axis)

    def _vector(self, sizes: Sequence[Size]) -> ir.Value:
        if all(isinstance(size, int) for size in sizes):
            return self._maker.constant(np.array(sizes, np.int64))
        return self._maker.node("Concat", *map(self.size, sizes), axis=0) if len(sizes) > 1 else self.size(sizes[0])

    def _size(self, size: Size) -> ir.Value:
        if isinstance(size, int):
            return self.vector((size,))
        if (found := self._find(size)) is not None:
            return found
        assert not isinstance(size, Symbol)
        if isinstance(size, Call):
            return self._call(size)
        products = [
            [*monomial, factor] if factor != 1 or not monomial else monomial for monomial, factor in size.terms.items()
        ]
        return self._fold("Add", [self._fold("Mul", list(map(self.size, factors))) for factors in products])

    def _fold(self, op_type: str, values: list[ir.Value]) -> ir.Value:
        return functools.reduce(functools.partial(self._maker.node, op_type), values)

    def _call(self, call: Call) -> ir.Value:
        node = self._maker.node
        first, *others = map(self.size, call.operands)
        if call.name == "if_zero":
            return node("Where", node("Equal", first, self.size(0)), *others)
        if call.name == "broadcast":
            return functools.reduce(lambda a, b: node("Where", node("Equal", a, self.size(1)), b, a), others, first)
        if call.name == "div" and not is_nonnegative(call.operands[0]):
            first = node("Sub", first, node("Mod", first, *others))  # Div rounds toward zero, and Mod down
        return node(call.name.capitalize(), first, *others)
