"""What is counted of one launch, and how two sides compare."""

import json
import math
import re
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from hexopt import sim
from hexopt.kernels.gpu import WARP, Gpu

RECORD = Path(__file__).with_name("recorded.json")
COMPARED = ("instructions", "sectors", "wavefronts")
# Of one multiprocessor, in both an A100 and an H100.
_MOST_WARPS, _MOST_BLOCKS, _REGISTERS_OF_A_QUARTER, _RESERVED_SHARED_BYTES = 64, 32, 16384, 1024


@dataclass(frozen=True)
class Counts:
    schedule: str  # hexopt's name for it, or Triton's configuration
    tile: list[int]  # a block's share
    instructions: int
    sectors: int
    wavefronts: int
    registers: int
    warps: int  # that a multiprocessor can hold

    @staticmethod
    def of(schedule: str, tile: list[int], counters: sim.Counters, resources: "Resources") -> "Counts":
        counted = counters.instructions, counters.global_sectors, counters.shared_wavefronts
        return Counts(schedule, tile, *counted, resources.registers, resources.resident_warps)


@dataclass(frozen=True)
class Resources:
    registers: int
    resident_warps: int
    spills: bool

    @staticmethod
    def of(log: str, threads: int, shared_bytes: int, gpu: Gpu) -> "Resources":
        """From what `ptxas -v` printed, and the launch's dynamic shared memory."""

        def total(pattern: str) -> int:
            return sum(map(int, re.findall(pattern, log)))

        registers, warps = total(r"Used (\d+) registers"), threads // WARP
        shared_bytes += total(r"(\d+) bytes smem") + _RESERVED_SHARED_BYTES
        by_registers = _REGISTERS_OF_A_QUARTER // (math.ceil(registers / 8) * 8 * WARP) * 4 // warps
        by_shared = (gpu.shared_bytes + _RESERVED_SHARED_BYTES) // shared_bytes
        blocks = min(_MOST_BLOCKS, _MOST_WARPS // warps, by_registers, by_shared)
        return Resources(registers, blocks * warps, total(r"(\d+) bytes spill") > 0)


@dataclass(frozen=True)
class Row:
    ours: Counts
    triton: Counts

    def ratio(self, count: str) -> float:
        ours, theirs = getattr(self.ours, count), getattr(self.triton, count)
        return float(ours / theirs) if theirs else math.inf


def mean_ratio(rows: Iterable[Row], count: str) -> float:
    """The geometric mean, without the rows where hexopt's count is 0: those would make it 0."""
    return statistics.geometric_mean([row.ratio(count) for row in rows if getattr(row.ours, count)] or [1])


def read_record() -> dict[str, Row]:
    recorded = json.loads(RECORD.read_text())
    return {name: Row(Counts(**row["ours"]), Counts(**row["triton"])) for name, row in recorded.items()}


def write_record(rows: Mapping[str, Row]) -> None:
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(asdict(row))}" for name, row in rows.items())
    RECORD.write_text(f"{{\n{lines}\n}}\n")
