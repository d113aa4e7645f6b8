"""How an operand of a matrix product is fetched: the hooks that `cuda/tiles.cuh` calls."""

import functools
from collections.abc import Callable

from onnx_ir import DataType

from hexopt.expr.facts import Facts, divisible
from hexopt.expr.index import loop_index
from hexopt.expr.scalar import Apply, Constant, Load, Scalar, constant
from hexopt.expr.size import Size, Variable
from hexopt.kernels.access import vector_start, walks_memory
from hexopt.kernels.gpu import WIDEST_ACCESS
from hexopt.kernels.spelling import TYPES
from hexopt.kernels.writer import Writer


class Operand:
    """A matrix whose elements `at` gives by outer index and depth, to be fetched as `dtype`."""

    def __init__(
        self, dtype: DataType, outers: Size, depth: Size, at: Callable[[Size, Size], Scalar], facts: Facts
    ) -> None:
        self.dtype, self.outers, self.depth, self.at, self._facts = dtype, outers, depth, at, facts
        self._outer, self._k = loop_index("outer", outers), loop_index("k", depth)
        self.sample = at(self._outer, self._k)
        self.by_depth = not walks_memory(self.sample, self._outer)
        self.width = WIDEST_ACCESS * 8 // dtype.bitwidth  # elements in a chunk
        self._line, self._run = (self._outer, depth) if self.by_depth else (self._k, outers)
        self._chunk = loop_index("chunk", self._run // self.width)

    @property
    def major(self) -> str:
        return "Major::depth" if self.by_depth else "Major::outer"

    @property
    def is_copied(self) -> bool:
        """Whether whole chunks go from global to shared memory as they are."""
        return self._origin is not None

    def write(self, writer: Writer, name: str) -> str:
        """Write the hook, under this name. Returns the C++ `Operand` that holds it."""
        source, element_type = writer.source, TYPES[self.dtype]
        if not self._has_whole_chunks:
            with source.block(f"const auto {name} = [&](Index outer, Index k)", end="};"):
                writer.bind(self._outer, "outer")
                writer.bind(self._k, "k")
                source.line(f"return {writer.value(self.sample)};")
            return f"computed<{self.major}>({name})"
        with source.block(f"const auto {name} = [&](Index line, Index chunk)", end="};"):
            writer.bind(self._line, "line")
            writer.bind(self._chunk, "chunk")
            if self._origin:
                load, start, real = self._origin
                source.line(
                    f"return Origin<{element_type}>{{{writer.address(load.buffer, start)}, {writer.value(real)}}};"
                )
                return f"copied<{self.major}>({name})"
            source.line(f"Vector<{element_type}, {self.width}> elements;")
            with writer.each(lane := writer.lane(self.width)):
                source.line(f"elements[lane] = {element_type}({writer.value(self._in_chunk(lane))});")
            source.line("return elements;")
        return f"chunked<{self.major}>({name})"

    def _in_chunk(self, lane: Size) -> Scalar:
        position = self._chunk * self.width + lane
        return self.at(self._line, position) if self.by_depth else self.at(position, self._line)

    @functools.cached_property
    def _has_whole_chunks(self) -> bool:
        return bool(self._facts.decide(divisible(self._run, self.width)))

    @functools.cached_property
    def _origin(self) -> tuple[Load, Size, Scalar] | None:
        """If each chunk is a run of memory or else all zeros: a load from it, its offset, and whether it is the run."""
        if not self._has_whole_chunks:
            return None
        lane = Variable("lane", self.width)
        element, real = _without_padding(self._in_chunk(lane))
        if not isinstance(element, Load) or element.buffer.dtype != self.dtype or lane in real.variables:
            return None
        start = vector_start(element.offset, lane, self._facts)
        return None if start is None else (element, start, real)


def _without_padding(element: Scalar) -> tuple[Scalar, Scalar]:
    """`select(real, value, 0)` as its value and its condition."""
    match element:
        case Apply(name="select", operands=(inside, then, Constant(value=0))):
            value, real = _without_padding(then)
            return value, inside if isinstance(real, Constant) else inside & real
    return element, constant(True, DataType.BOOL)
