"""A lazy tensor: a shape, and a function from an index to a scalar expression. Fusing is composing these."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx_ir import DataType, TensorProtocol

from hexopt.base.errors import HexoptError
from hexopt.expr import scalar
from hexopt.expr.facts import Facts, ShapeError, equal
from hexopt.expr.folding import as_size
from hexopt.expr.index import Index, Shape, count, flatten, reshaping, unflatten
from hexopt.expr.scalar import Buffer, Scalar
from hexopt.expr.size import Size, broadcast, if_zero

# Integer tensors up to this length are followed value by value, because they may be shapes, axes or bounds.
LONGEST_LITERAL = 32
_LONGEST_INT32 = 15  # a longer one is more likely a quantized layer's bias, which a kernel had better load


class Unsupported(HexoptError):
    """hexopt has no lowering for this use of an operator. The node is left to another provider."""


class Ambiguous(Unsupported):
    """ONNX and ONNX Runtime disagree on what the node computes, so nothing at all may be assumed about it."""


@dataclass(frozen=True)
class TensorInfo:
    """What is known of a tensor before it is computed."""

    dtype: DataType
    shape: Shape
    values: tuple[Size, ...] | None = None  # flat, if they follow from constants and sizes alone


def may_hold_sizes(dtype: DataType, shape: Sequence[Size]) -> bool:
    """Whether a tensor is of the kind that is followed value by value."""
    static = [extent for extent in shape if isinstance(extent, int)]
    longest = _LONGEST_INT32 if dtype == DataType.INT32 else LONGEST_LITERAL
    short = len(static) == len(shape) and max([math.prod(static), *static]) <= longest
    return dtype in (DataType.INT64, DataType.INT32, DataType.BOOL) and short


def is_short(constant: TensorProtocol) -> bool:
    """Whether a constant can be written into a kernel."""
    return constant.size <= LONGEST_LITERAL and constant.dtype in (*scalar.TYPES, *scalar.NIBBLES)


class Tensor:
    """`at` is only ever called with an index inside the shape, so every load that it builds is safe to execute."""

    def __init__(self, facts: Facts, dtype: DataType, shape: Sequence[Size], element: Callable[[Index], Scalar]):
        self.facts, self.dtype = facts, dtype
        # At run time this makes every empty axis a literal 0, so that a lowering can simply test for it.
        self.shape: Shape = tuple(map(facts.settle, shape))
        self._element = element
        self._elements: dict[Index, Scalar] = {}

    @classmethod
    def stored(cls, facts: Facts, buffer: Buffer, shape: Shape) -> Tensor:
        return cls(facts, buffer.dtype, shape, lambda index: scalar.load(buffer, flatten(index, shape)))

    @classmethod
    def literal(cls, facts: Facts, dtype: DataType, shape: Shape, values: Sequence[Size | float]) -> Tensor:
        def pick(offset: Size, first: int, last: int) -> Scalar:
            if first < last:
                middle = (first + last + 1) // 2
                below = scalar.is_below(offset, middle)
                return scalar.select(below, pick(offset, first, middle - 1), pick(offset, middle, last))
            value = values[first]
            if isinstance(value, int | float):
                return scalar.constant(value, dtype)
            return scalar.cast(scalar.from_size(value), dtype)

        def element(index: Index) -> Scalar:
            offset = flatten(index, shape)
            return pick(offset, offset, offset) if isinstance(offset, int) else pick(offset, 0, len(values) - 1)

        return cls(facts, dtype, shape, element)

    @classmethod
    def written(cls, facts: Facts, constant: TensorProtocol) -> Tensor:
        if not is_short(constant):
            raise Unsupported("a constant is too long, or of an unsupported type, to be written into a kernel")
        numbers = constant.numpy().astype(scalar.computed_as(constant.dtype).numpy()).ravel().tolist()
        return cls.literal(facts, constant.dtype, tuple(constant.shape.numpy()), numbers)

    @classmethod
    def described(cls, facts: Facts, info: TensorInfo, buffer: Buffer | None = None) -> Tensor:
        """The tensor that `info` describes: its values if they are known, else the contents of a buffer."""
        if info.values is not None:
            tensor = cls.literal(facts, info.dtype, info.shape, info.values)
            if info.dtype.is_integer():
                tensor.info = info  # which its elements would not tell, unless they are int64
            return tensor
        return cls.stored(facts, buffer or Buffer("operand", info.dtype, count(info.shape)), info.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def length(self) -> Size:
        return count(self.shape)

    @functools.cached_property
    def info(self) -> TensorInfo:
        values: list[Size] = []
        if not may_hold_sizes(self.dtype, self.shape):
            return TensorInfo(self.dtype, self.shape)
        for index in itertools.product(*(range(extent) for extent in self.shape if isinstance(extent, int))):
            if (value := as_size(self.at(index), self.facts)) is None:
                return TensorInfo(self.dtype, self.shape)
            values.append(value)
        return TensorInfo(self.dtype, self.shape, tuple(values))

    def sizes(self) -> tuple[Size, ...]:
        if self.info.values is None:
            raise Unsupported("a size depends on data")
        return self.info.values

    def ints(self) -> tuple[int, ...]:
        constants = tuple(size for size in map(self.facts.fix, self.sizes()) if isinstance(size, int))
        if len(constants) < len(self.sizes()):
            raise Unsupported("an axis or a step is not a constant")
        return constants

    def numbers(self) -> tuple[float, ...]:
        """The elements of one of an operator's `settings`."""
        if self.info.values is not None:
            return self.ints()
        if isinstance(self.length, int) and self.length <= LONGEST_LITERAL:
            elements = [self.flat(offset) for offset in range(self.length)]
            numbers = tuple(element.value for element in elements if isinstance(element, scalar.Constant))
            if len(numbers) == len(elements):
                return numbers
        raise Unsupported("a setting is not a constant")

    def axis(self, axis: int, extra: int = 0) -> int:
        """`axis` counted from the front, among the tensor's axes and `extra` more."""
        rank = self.rank + extra
        if not -rank <= axis < rank:
            raise ShapeError(f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def at(self, index: Index) -> Scalar:
        if (element := self._elements.get(index)) is None:
            element = self._elements[index] = self._element(index)
        return element

    def flat(self, offset: Size) -> Scalar:
        return self.at(unflatten(offset, self.shape))

    def like(self, shape: Sequence[Size], element: Callable[[Index], Scalar]) -> Tensor:
        return Tensor(self.facts, self.dtype, shape, element)

    def mapped(self, function: Callable[[Scalar], Scalar]) -> Tensor:
        """`function` of each element, which keeps its type."""
        return self.like(self.shape, lambda index: function(self.at(index)))

    def view(self, shape: Sequence[Size], source: Callable[[Index], Sequence[Size]]) -> Tensor:
        """The same elements, rearranged: `source` says where each one comes from."""
        return self.like(shape, lambda index: self.at(tuple(source(index))))

    def reshape(self, shape: Sequence[Size]) -> Tensor:
        if tuple(shape) == self.shape:
            return self
        source = functools.cache(lambda: reshaping(self.shape, result.shape))
        result = self.like(shape, lambda index: self.at(source()(index)))
        return result

    def broadcast_to(self, shape: Shape) -> Tensor:
        if shape == self.shape:
            return self
        if self.rank > len(shape):
            raise ShapeError(f"rank {self.rank} cannot be broadcast to rank {len(shape)}")
        added = len(shape) - self.rank
        # 0 along an axis that is stretched. It is a size, because that may not be known yet.
        steps: list[Size] = []
        for extent, target in zip(self.shape, shape[added:], strict=True):
            if extent in (1, target):
                steps.append(int(extent != 1))
                continue
            same = self.facts.decide(equal(extent, target))
            steps.append(1 if same else self.facts.choose(equal(extent, 1), 0, 1))
            fits = equal(if_zero(steps[-1], 0, extent - target), 0)
            self.facts.require(fits, "shape {} cannot be broadcast to {}", self.shape, shape)
        return self.view(shape, lambda index: [i * step for i, step in zip(index[added:], steps, strict=True)])


def counted(count: Tensor | None) -> Size:
    """The number that an operator's `counter` has found. Only the provider has it."""
    if count is None:
        raise Unsupported("a size depends on data")
    return count.sizes()[0]


def broadcast_shapes(facts: Facts, *shapes: Shape) -> Shape:
    """The shape of the result, if there is one; `broadcast_to` checks that."""

    def merge(a: Size, b: Size) -> Size:
        if a in (1, b) or (b != 1 and isinstance(b, int)):
            return b
        if b == 1 or isinstance(a, int) or facts.decide(equal(a, b)):
            return a
        stretched = facts.decide(equal(a, 1))
        return broadcast(a, b) if stretched is None else b if stretched else a

    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(functools.reduce(merge, column) for column in columns)[::-1]


def pointwise(function: Callable[..., Scalar], *operands: Tensor) -> Tensor:
    """`function` applied to each element of the broadcast operands."""
    facts = operands[0].facts
    shape = broadcast_shapes(facts, *(operand.shape for operand in operands))
    spread = [operand.broadcast_to(shape) for operand in operands]
    # A trial call finds the type of the result, and raises now if the operands' types are unsupported.
    computed = function(*(scalar.load(Buffer("trial", operand.dtype, 1), 0) for operand in operands)).dtype
    dtype = next((operand.dtype for operand in operands if scalar.computed_as(operand.dtype) == computed), computed)
    return Tensor(facts, dtype, shape, lambda index: function(*(operand.at(index) for operand in spread)))


def replaced(items: Sequence[Size], axis: int, *new: Size) -> tuple[Size, ...]:
    """A shape or an index with one axis replaced by any number of others."""
    return (*items[:axis], *new, *items[axis + 1 :])
