"""One launch. Independent schedules can share it, each with its own range of blocks: that is horizontal fusion."""

import functools
from collections.abc import Iterator, Sequence

from hexopt.expr.facts import Facts
from hexopt.expr.scalar import Buffer
from hexopt.expr.size import Size
from hexopt.kernels.kernel import Kernel
from hexopt.kernels.maps.map import Map
from hexopt.kernels.memory.prefetching import weights_in
from hexopt.kernels.nominal import roughly_at_least
from hexopt.kernels.schedule import Schedule, Target
from hexopt.kernels.writing.writer import Writer

_STATIC_SHARED_BYTES = 8 << 10  # left free for the small arrays that schedules declare
_MOST_PARTS = 16
_MOST_WAVES = 2


class Grid:
    def __init__(self, parts: Sequence[Schedule], name: str = "") -> None:
        """The parts have blocks of one size."""
        self.parts = parts
        self.name = name or "_and_".join(dict.fromkeys(part.name for part in parts))
        self.blocks = sum(part.blocks for part in parts)
        self.threads = parts[0].threads
        self.shared_bytes = max(part.shared_bytes for part in parts)

    @functools.cached_property
    def overwritable(self) -> Sequence[Buffer]:
        """The inputs that may be the same memory as the only output."""
        return self._lone_map.overwritable() if self._lone_map else ()

    @property
    def copied(self) -> Buffer | None:
        """The input, if all that the launch does is to copy it."""
        return self._lone_map.copied() if self._lone_map else None

    @property
    def _lone_map(self) -> Map | None:
        first, *others = self.parts
        return first if isinstance(first, Map) and len(first.stores) == 1 and not others else None

    def kernel(self, facts: Facts, operators: Sequence[str], overwritten: Buffer | None = None) -> Kernel:
        """The kernel is right for all sizes that the facts' guards accept. It reads `overwritten` from its output."""
        outputs = [output for part in self.parts for output in part.outputs]
        writer = Writer(facts, outputs, overwritten, [buffer for part in self.parts for buffer in part.scratch])
        if len(self.parts) == 1:
            writer.source.line("[[maybe_unused]] const Index block = blockIdx.x;")
            self.parts[0].write(writer)
        else:
            self._write_side_by_side(writer)
        headers = [header for part in self.parts for header in part.headers]
        weights = {buffer for part in self.parts for buffer in weights_in(part.known_work)}
        return writer.finish(self.name, operators, self.blocks, self.threads, self.shared_bytes, headers, weights)

    def _write_side_by_side(self, writer: Writer) -> None:
        first: Size = 0
        for part in self.parts:
            header = f"{'' if first == 0 else 'else '}if (blockIdx.x < {writer.index(first + part.blocks)})"
            with writer.apart(header):
                writer.source.line(f"[[maybe_unused]] const Index block = Index(blockIdx.x) - ({writer.index(first)});")
                part.write(writer)
            first += part.blocks


def grids_for(independent: Sequence[Schedule], target: Target) -> Iterator[Grid]:
    """As few launches as will do. A map takes blocks of whatever size the others have."""
    shared: list[list[Schedule]] = []
    for part in sorted(independent, key=lambda part: (isinstance(part, Map), -part.shared_bytes)):
        for parts in shared:
            fitted = Map(part.stores, parts[0].threads) if isinstance(part, Map) else part
            if len(parts) < _MOST_PARTS and _may_join(fitted, parts[0], target):
                parts.append(fitted)
                break
        else:
            shared.append([part])
    return map(Grid, shared)


def _may_join(part: Schedule, greediest: Schedule, target: Target) -> bool:
    """Every block takes the shared memory of the greediest, so fewer are resident. Only a small part affords that."""
    gpu, taken = target.gpu, greediest.shared_bytes
    if part.is_solitary or greediest.is_solitary:
        return False
    if part.threads != greediest.threads or taken + _STATIC_SHARED_BYTES > gpu.shared_bytes:
        return False
    if taken <= max(2 * part.shared_bytes, _STATIC_SHARED_BYTES):
        return True
    resident = gpu.multiprocessors * (gpu.shared_bytes // taken)
    return roughly_at_least(_MOST_WAVES * resident, part.blocks, target.facts)
