"""An operand of a product that is stored as 4- or 8-bit levels: the hook that `cuda/compressed.cuh` calls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnx_ir import DataType

from hexopt.expr.anchors import anchors
from hexopt.expr.facts import Facts, divisible
from hexopt.expr.index import loop_index
from hexopt.expr.scalar import (
    DATA,
    HALVES,
    NIBBLES,
    Apply,
    Buffer,
    Constant,
    Load,
    Scalar,
    cast,
    constant,
    is_constant,
    select,
    walk,
)
from hexopt.expr.size import Size, Variable, ceil_div, variables
from hexopt.kernels.gpu import WIDEST_ACCESS
from hexopt.kernels.memory.access import vector_start
from hexopt.kernels.products.operands import Operand
from hexopt.kernels.writing.spelling import TYPES
from hexopt.kernels.writing.writer import Writer

LEVELS = (*NIBBLES, DataType.INT8, DataType.UINT8)
_ROUNDINGS = {f"round_to_{dtype.name.lower()}": dtype for dtype in HALVES}
_NARROWEST_PIECE = 16  # elements, which fill the two chunks that a piece and its parameters are copied to
_SLOTS = 4  # words in the second of those


@dataclass(frozen=True)
class _Affine:
    """An element as `(level * gain - zero) * scale`, but for roundings. What is None is left out."""

    level: Scalar  # a load, or a choice among loads
    zero: Scalar | None = None
    scale: Scalar | None = None
    gain: Scalar | None = None
    is_whole: bool = True  # whether there is no gain, and the zero point is sure to be a small integer

    @property
    def parameters(self) -> tuple[Scalar, ...]:
        one, nothing = constant(1, DataType.FLOAT), constant(0, DataType.FLOAT)
        given = zip((self.scale, self.zero, self.gain), (one, nothing, one), strict=True)
        return tuple(default if own is None else own for own, default in given)

    @property
    def loads(self) -> list[Load]:
        def of(level: Scalar) -> Iterator[Load]:
            yield from [level] if isinstance(level, Load) else (load for side in _sides(level) for load in of(side))

        return list(of(self.level))


def _sides(choice: Scalar) -> tuple[Scalar, ...]:
    assert isinstance(choice, Apply)
    return choice.operands[1:]


def _affine(element: Scalar, lane: Variable) -> _Affine | None:
    """None unless the level is all that differs between the lanes."""
    match element:
        case Load() if element.buffer.dtype in LEVELS and lane in element.variables:
            return _Affine(element)
        case Apply(name="cast", operands=(inner,)) if _is_exact(inner.dtype, element.dtype):
            return _affine(inner, lane)
        case Apply(name=name, operands=(inner,)) if name in _ROUNDINGS:
            return _affine(inner, lane)
        case Apply(name="subtract", operands=(inner, zero)) if lane not in zero.variables:
            found, is_whole = _affine(inner, lane), _is_small(zero)
            if found is None or found.zero is not None:
                return None
            if found.scale is not None:
                return _Affine(found.level, zero, gain=found.scale, is_whole=False)
            if element.dtype == DataType.FLOAT or (element.dtype == DataType.INT32 and is_whole):
                is_nothing = is_constant(zero, 0)
                return found if is_nothing else replace(found, zero=cast(zero, DataType.FLOAT), is_whole=is_whole)
        case Apply(name="multiply", dtype=DataType.FLOAT, operands=(a, b)):
            inner, scale = (a, b) if lane in a.variables else (b, a)
            if lane not in scale.variables and (found := _affine(inner, lane)):
                is_one = is_constant(scale, 1)
                return found if is_one else replace(found, scale=scale if found.scale is None else found.scale * scale)
        case Apply(name="select", dtype=DataType.FLOAT, operands=(test, then, otherwise)) if lane not in test.variables:
            return _either(test, then, otherwise, lane)
    return None


def _either(test: Scalar, then: Scalar, otherwise: Scalar, lane: Variable) -> _Affine | None:
    """A choice between two weights, or between a weight and padding."""
    first, second = _affine(then, lane), _affine(otherwise, lane)
    if first and is_constant(otherwise, 0):
        return replace(first, scale=select(test, first.parameters[0], 0))
    if not first or not second or first.loads[0].buffer.dtype != second.loads[0].buffer.dtype:
        return None
    scale, zero, gain = (select(test, a, b) for a, b in zip(first.parameters, second.parameters, strict=True))
    return _Affine(select(test, first.level, second.level), zero, scale, gain, first.is_whole and second.is_whole)


def _is_exact(source: DataType, target: DataType) -> bool:
    """Whether a cast keeps a level, and its distance from a small zero point."""
    return target == DataType.FLOAT or (target == DataType.INT32 and source.is_integer())


def _is_small(zero: Scalar) -> bool:
    match zero:
        case Constant():
            return float(zero.value).is_integer() and abs(zero.value) < 256
        case Apply(name="cast", operands=(inner,)) if _is_exact(inner.dtype, zero.dtype):
            return _is_small(inner)
    return zero.dtype in LEVELS


class Compressed(Operand):
    """Its chunks are pieces: neighbours along the depth that share a scale and a zero point."""

    def __init__(self, plain: Operand, facts: Facts, width: int) -> None:
        super().__init__(plain.dtype, plain.outers, plain.depth, plain.at, facts, by_depth=True)
        self.width, self._lane = width, Variable("lane", width)
        self._owner, self._number = loop_index("outer", self.outers), loop_index("piece", ceil_div(self.depth, width))
        element = self.at(self._owner, self._number * width + self._lane)
        # A rounding of each element is skipped only where the operand is of that type anyway.
        roundings = {_ROUNDINGS.get(part.name) for part in walk(element) if isinstance(part, Apply)}
        self._found = _affine(element, self._lane) if roundings <= {None, self.dtype} else None

    def is_possible(self) -> bool:
        if self._found is None:
            return False
        facts, width, loads = self._facts, self.width, self._found.loads
        if width * loads[0].buffer.dtype.itemsize > WIDEST_ACCESS:
            return False
        if any(vector_start(load.offset, self._lane, facts) is None for load in loads):
            return False
        # The last piece of a line may overhang its end, as it does a padded block's, but not the buffer's.
        return all(facts.decide(divisible(load.buffer.length, width)) for load in loads)

    @property
    def _form(self) -> _Affine:
        assert self._found is not None
        return self._found

    @property
    def piece(self) -> str:
        """Its C++ type."""
        form, scale = self._form, self._form.parameters[0]
        known = "half_scale" if cast(scale, DataType.FLOAT16) is scale else "whole_zero"
        return (
            f"Piece<{TYPES[form.loads[0].buffer.dtype]}, {self.width}, Known::{known if form.is_whole else 'nothing'}>"
        )

    @property
    def is_ragged(self) -> bool:
        """Whether the depth may end within a piece."""
        return not self._facts.decide(divisible(self.depth, self.width))

    @property
    def is_copied(self) -> bool:
        return True

    def evaluations(self, elements: Size) -> list[tuple[Scalar, Size]]:
        loads = self._form.loads
        parameters = [(each, elements // self.width) for each in self._form.parameters]
        return [*((load, elements // len(loads)) for load in loads), *parameters]

    def write(self, writer: Writer, name: str) -> str:
        source, form = writer.source, self._form
        with source.block(f"const auto {name} = [&](Index outer, Index piece, auto parameter)", end="};"):
            writer.bind(self._owner, "outer")
            writer.bind(self._number, "piece")
            for slot, load in enumerate(self._streamed()):
                call = f"parameter({slot}, {writer.pointer(load.buffer)}, {writer.index(load.offset)})"
                source.remember(load, source.define(TYPES[load.dtype], "element", call))
            fields = ", ".join([self._address(writer, form.level), *map(writer.value, form.parameters)])
            source.line(f"return PieceOrigin<{TYPES[form.loads[0].buffer.dtype]}>{{{fields}}};")
        return f"compressed<{self.piece}, {str(self.is_ragged).lower()}>({name})"

    def _streamed(self) -> list[Load]:
        """The parameters that are copied along with the levels. The others stay in the cache from step to step."""
        parts = list(walk(self._form.level, *self._form.parameters))
        if any(DATA in part.variables for part in parts):
            return []  # an address depends on a load, which could then not wait for its copy
        addressing = set(walk(self._form.level))
        loads = (part for part in parts if isinstance(part, Load) and part not in addressing)
        moving = (load for load in loads if self._number in variables(load.offset))
        return [load for load in moving if load.buffer.dtype.bitwidth <= 32][:_SLOTS]

    def _address(self, writer: Writer, level: Scalar) -> str:
        if isinstance(level, Load):
            return writer.address(level.buffer, level.offset - self._lane)
        assert isinstance(level, Apply)
        test, then, otherwise = level.operands
        return f"({writer.value(test)} ? {self._address(writer, then)} : {self._address(writer, otherwise)})"


def levels_in(operand: Operand) -> list[Buffer]:
    """Those that a float operand is expanded from, one for each element, so that a copy of it would be much larger."""
    if operand.dtype not in (DataType.FLOAT, *HALVES) or anchors(operand.sample):
        return []
    loads = [part for part in walk(operand.sample) if isinstance(part, Load)]
    return [load.buffer for load in loads if load.variables == operand.sample.variables and load.buffer.dtype in LEVELS]


def as_compressed(operand: Operand, facts: Facts) -> Operand:
    """The same operand, fetched in the widest pieces that are proved to serve. As it is, if there are none."""
    widths = (2 * _NARROWEST_PIECE, _NARROWEST_PIECE) if levels_in(operand) else ()
    return next(filter(Compressed.is_possible, (Compressed(operand, facts, width) for width in widths)), operand)


def headers_for(*operands: Operand) -> tuple[str, ...]:
    return ("nibbles", "compressed") if any(isinstance(each, Compressed) for each in operands) else ()
