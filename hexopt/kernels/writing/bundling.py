"""Wide accesses for unrolled code: elements whose offsets differ only by a constant move together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from hexopt.expr.facts import Facts, divisible
from hexopt.expr.scalar import NIBBLES, Buffer, Load, Scalar, walk
from hexopt.expr.size import Size, terms, variables
from hexopt.kernels.gpu import WIDEST_ACCESS
from hexopt.kernels.memory.access import bytes_of, strides
from hexopt.kernels.writing.spelling import TYPES
from hexopt.kernels.writing.writer import Writer

T = TypeVar("T")


def preload(writer: Writer, values: Iterable[Scalar]) -> None:
    """Read as vectors what the values load from neighbouring places. The writer reads the rest when it needs it."""
    loads = (part for part in walk(*values, loops=False) if isinstance(part, Load))
    waiting = {(load.buffer, load.offset): load for load in loads if writer.source.recall(load) is None}
    for buffer, start, bundle in _bundles(_with_gaps_filled(waiting, writer.facts), writer.facts):
        if len(bundle) > 1:
            with writer.source.hoisted(variables(start)):
                call = f"load_whole<{len(bundle)}>({writer.address(buffer, start)})"
                vector = writer.source.define("auto", "vector", call)
                for lane, load in enumerate(bundle):
                    if load is not None:
                        name = writer.source.define(TYPES[load.dtype], "element", f"{vector}[{lane}]")
                        writer.source.remember(load, name)


def _with_gaps_filled(
    loads: Mapping[tuple[Buffer, Size], Load], facts: Facts
) -> dict[tuple[Buffer, Size], Load | None]:
    """An aligned chunk of which more than half is wanted is read whole, if the buffer is made of whole chunks."""
    wanted: Counter[tuple[Buffer, Size]] = Counter()
    for buffer, offset in loads:
        wanted[buffer, offset - terms(offset).get((), 0) % _widest(buffer)] += 1
    filled: dict[tuple[Buffer, Size], Load | None] = dict(loads)
    for (buffer, start), count in wanted.items():
        width = _widest(buffer)
        if width // 2 < count < width and _is_aligned(start, width, facts) and _is_aligned(buffer.length, width, facts):
            filled = {(buffer, start + lane): None for lane in range(width)} | filled
    return filled


def store(writer: Writer, values: Mapping[tuple[Buffer, Size], Scalar]) -> None:
    """Write each value at its offset in its buffer."""
    preload(writer, values.values())
    for buffer, start, bundle in _bundles(values, writer.facts):
        lanes = ", ".join(f"{TYPES[buffer.dtype]}({writer.value(value)})" for value in bundle)
        vector = f"Vector<{TYPES[buffer.dtype]}, {len(bundle)}>{{{lanes}}}"
        writer.source.line(f"store({writer.address(buffer, start)}, {vector});")


def _bundles(items: Mapping[tuple[Buffer, Size], T], facts: Facts) -> Iterator[tuple[Buffer, Size, list[T]]]:
    """Each item once, in the longest aligned runs, with the offset of each run."""
    rows: defaultdict[tuple[Buffer, Size], dict[int, T]] = defaultdict(dict)
    for (buffer, offset), item in items.items():
        shift = terms(offset).get((), 0)
        rows[buffer, offset - shift][shift] = item
    for (buffer, base), row in rows.items():
        while row:
            first, width = min(row), _widest(buffer)
            while width > 1 and not (_has_run(row, first, width) and _is_aligned(base, width, facts)):
                width //= 2
            yield buffer, base + first, [row.pop(first + lane) for lane in range(width)]


def _widest(buffer: Buffer) -> int:
    return 1 if buffer.dtype in NIBBLES else WIDEST_ACCESS // bytes_of(buffer.dtype)


def _has_run(row: Mapping[int, object], first: int, width: int) -> bool:
    return first % width == 0 and all(first + lane in row for lane in range(width))


def _is_aligned(offset: Size, width: int, facts: Facts) -> bool:
    conditions = [divisible(stride, width) for stride in strides(offset).values()]
    # No guard is spent on a question that a constant stride settles.
    return all(condition.truth is not False for condition in conditions) and facts.decide_all(conditions)
