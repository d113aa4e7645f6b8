"""Horizontal fusion: independent schedules as one launch, each with its own range of the grid."""

from collections.abc import Sequence

from hexopt.expr.size import Size
from hexopt.kernels.schedule import Schedule, Work
from hexopt.kernels.writer import Writer


class SideBySide(Schedule):
    def __init__(self, parts: Sequence[Schedule]) -> None:
        """The parts have blocks of one size."""
        self.parts = parts
        self.name = "_and_".join(dict.fromkeys(part.name for part in parts))
        self.headers = [header for part in parts for header in part.headers]
        self.outputs = [output for part in parts for output in part.outputs]
        self.blocks = sum(part.blocks for part in parts)
        self.threads = parts[0].threads
        self.shared_bytes = max(part.shared_bytes for part in parts)

    def work(self) -> Work:
        raise AssertionError("the parts are costed one by one")

    def write(self, writer: Writer) -> None:
        first: Size = 0
        for part in self.parts:
            header = f"{'' if first == 0 else 'else '}if (blockIdx.x < {writer.index(first + part.blocks)})"
            start = writer.index(first)
            with writer.apart(header):
                writer.source.line(f"[[maybe_unused]] const Index block = Index(blockIdx.x) - ({start});")
                part.write(writer)
            first += part.blocks


def parts_of(schedule: Schedule) -> Sequence[Schedule]:
    return schedule.parts if isinstance(schedule, SideBySide) else [schedule]
