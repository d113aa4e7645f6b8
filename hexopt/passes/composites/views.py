"""Where a tensor's elements come from, through any chain of operators that only move them.

Comparing index maps recognizes a transposed key or a repeated head however it is spelled.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from onnx_ir import Value

from hexopt.expr.facts import Facts, ShapeError
from hexopt.expr.index import Index, Shape, count, flatten, loop_index, unflatten
from hexopt.expr.scalar import Load
from hexopt.expr.size import Size, Sum, Symbol, substitute
from hexopt.ops import Tensor, TensorInfo, Unsupported, lower
from hexopt.passes.composites.formulas import number, operands, source
from hexopt.passes.families import RESHAPES
from hexopt.passes.reshaping import constant_target, reshaped
from hexopt.rewrite import Builder

_MOVES = ("Expand", "Gather", "Slice", "Split", "Tile", "Transpose")

# The same variables for every layer, so that what was proved for one is remembered for the next.
_position = functools.lru_cache(maxsize=256)(loop_index)


@dataclass(frozen=True)
class Element:
    """The element of `value` at a flat offset, times a factor."""

    value: Value
    offset: Size
    factor: float = 1.0


def any_index(shape: Sequence[Size]) -> Index:
    return tuple(_position(f"i{axis}", extent) for axis, extent in enumerate(shape))


class Views:
    """Follows elements back on the assumption that the given sizes are not 0."""

    def __init__(self, build: Builder, nonempty: Sequence[Size] = ()) -> None:
        self._build = build
        self._assumed: dict[Symbol, Size] = {size: _positive(size) for size in nonempty if isinstance(size, Symbol)}
        # Dividing by one symbol is easier than by a sum: in `past + sequence`, `past` becomes `total - sequence`.
        for size in (each for each in self._sizes(nonempty) if isinstance(each, Sum)):
            match list(size.symbols.difference(self._assumed, self._assumed.values())):
                case [free] if isinstance(rest := size - free, int) or free not in rest.symbols:
                    self._assumed[free] = _positive(size) - rest

    def shape(self, value: Value) -> Shape:
        return self._sizes(self._build.shape(value))

    def trace(self, value: Value, offset: Size, scaled: bool = False) -> Iterator[Element]:
        """An element, then the same one in each tensor that it passed through; if `scaled`, also through scalings."""
        element: Element | None = Element(value, offset)
        while element is not None and self._build.analysis.get(element.value) is not None:
            yield element
            element = self._moved(element) or (_unscaled(element) if scaled else None)

    def origin(
        self, value: Value, shape: Sequence[Size], place: Callable[..., Sequence[Size]], scaled: bool = False
    ) -> tuple[Value, float] | None:
        """An earlier tensor `t` of the given shape, and a factor, for which `value[i]` is `factor * t[place(*i)]`."""
        own, wanted = self.shape(value), self._sizes(shape)
        index = any_index(own)
        offset = flatten(place(*index), wanted)
        found = [
            each
            for each in self.trace(value, flatten(index, own), scaled)
            if each.offset == offset and count(self.shape(each.value)) == count(wanted)
        ]
        for each in reversed(found):
            if self.shape(each.value) == wanted:
                return each.value, each.factor
            if constant_target(self._build.shape(each.value), shape) is not None:
                return reshaped(self._build, each.value, shape), each.factor
        return None

    def first_with_axis(self, value: Value, axis: int) -> tuple[Value, int]:
        """The earliest tensor and axis to read a length from, so that the later ones are not kept alive for it."""
        shape = self.shape(value)
        earlier = (each.value for each in self.trace(value, flatten(any_index(shape), shape)))
        *_, first = (each for each in earlier if shape[axis] in self.shape(each))
        return first, self.shape(first).index(shape[axis])

    def _sizes(self, sizes: Sequence[Size]) -> Shape:
        return tuple(substitute(size, self._assumed) for size in sizes)

    def _tensor(self, facts: Facts, value: Value) -> Tensor:
        info = self._build.info(value)
        values = None if info.values is None else self._sizes(info.values)
        return Tensor.described(facts, TensorInfo(info.dtype, self.shape(value), values))

    def _moved(self, element: Element) -> Element | None:
        value, node = element.value, element.value.producer()
        if (before := source(value, *RESHAPES)) is not None:
            return Element(before, element.offset, element.factor)
        if node is None or (before := source(value, *_MOVES)) is None:
            return None
        facts = Facts()
        try:
            outputs = lower(node, functools.partial(self._tensor, facts), self._build.opset, facts)
        except (Unsupported, ShapeError):
            return None
        moved = outputs[list(node.outputs).index(value)]
        load = moved.at(unflatten(element.offset, moved.shape)) if moved.length != 0 else None
        return Element(before, load.offset, element.factor) if isinstance(load, Load) else None


def scaling(value: Value) -> tuple[Value, float] | None:
    """The tensor and the positive number that `value` is the product of."""
    if source(value, "Mul", "Div") is not None:
        a, b = operands(value)
        is_product = source(value, "Mul") is not None
        for x, factor in ((a, number(b)), (b, number(a) if is_product else None)):
            if factor is not None and 0 < factor < math.inf:
                return x, factor if is_product else 1 / factor
    return None


def _unscaled(element: Element) -> Element | None:
    found = scaling(element.value)
    return found and Element(found[0], element.offset, element.factor * found[1])


@functools.lru_cache(maxsize=256)
def _positive(size: Size) -> Symbol:
    return Symbol(str(size), (1, math.inf))
