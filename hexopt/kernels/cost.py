"""The cost model: the bytes, the arithmetic and the modelled time of a launch, from its schedule's `Work`.

It is a roofline over memory, cache, arithmetic units and tensor cores, each slowed down where the grid is too small to
keep it busy. Its rates are nominal and no GPU has calibrated it, so its times serve to rank alternatives.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from onnx_ir import DataType

from hexopt.expr.anchors import Anchor, anchors
from hexopt.expr.scalar import Apply, Branch, Buffer, Checked, Load, Scalar, walk
from hexopt.expr.size import Size
from hexopt.kernels.gpu import HANDOVER_SECONDS, SECTOR, Gpu
from hexopt.kernels.grid import Grid
from hexopt.kernels.memory.access import strides
from hexopt.kernels.memory.footprints import Footprints
from hexopt.kernels.schedule import Schedule, Work

Number = Callable[[Size], int]

# Primitives that are about one instruction. The others are functions of the math library.
_SIMPLE = {
    *("add", "subtract", "multiply", "negate", "absolute", "minimum", "maximum", "floor", "ceil", "rint"),
    *("equal", "less", "less_equal", "and", "or", "not", "select", "cast", "round_to_float16", "round_to_bfloat16"),
}
_LIBRARY_INSTRUCTIONS = 16
_INNER_LOOP = 8
_TERMS_OF_A_COPY = 2  # in its address, that are not hoisted out of the loop over the depth
_DOUBLE_SLOWDOWN = 8  # between that of a server's GPU and that of a desktop's
_CACHE_SPEEDUP = 4  # of repeated reads over first ones
_THREADS_FOR_ARITHMETIC = 256  # that a multiprocessor needs to hide each unit's latency
_THREADS_FOR_MEMORY = 256
_REGISTERS = 224  # that a thread can hold data in before it spills


@dataclass(frozen=True)
class Cost:
    launches: int = 0
    dram_bytes: int = 0  # each element that is touched, once for each launch, and whole sectors of each buffer
    flops: int = 0  # operations of any type, with what is recomputed
    seconds: float = 0
    roofline_seconds: float = 0  # for the bytes or the arithmetic alone, whichever takes longer at its peak rate

    def __add__(self, other: Cost) -> Cost:
        launches, dram_bytes = self.launches + other.launches, self.dram_bytes + other.dram_bytes
        times = self.seconds + other.seconds, self.roofline_seconds + other.roofline_seconds
        return Cost(launches, dram_bytes, self.flops + other.flops, *times)


def cost_of(launches: Iterable[Grid], gpu: Gpu, number: Number) -> Cost:
    """`number` gives each size its value."""
    return sum((_Tally(launch, number).cost(gpu) for launch in launches), Cost())


def _in_sectors(n_bytes: float) -> int:
    return math.ceil(n_bytes / SECTOR) * SECTOR


class _Tally:
    def __init__(self, launch: Grid, number: Number) -> None:
        self._number = number
        self._footprints = Footprints(number)
        self._offsets: defaultdict[Buffer, set[Size]] = defaultdict(set)  # that are loaded from
        self._written = self._loaded = self._flops = self._instructions = self._tensor_flops = 0.0
        self._on_tensor_cores = 0.0  # of the flops, whatever their type
        self._blocks, self._threads = number(launch.blocks), launch.threads
        self._exchanged = 0
        self._longest = 0.0  # instructions in a thread of the slowest part
        for part in launch.parts:
            before, threads = self._instructions, number(part.blocks) * part.threads
            self._add(part, work := part.known_work, threads)
            self._longest = max(self._longest, (self._instructions - before) / max(threads, 1))
            self._loaded += 2 * 4 * threads * max(work.registers - _REGISTERS, 0) * _CACHE_SPEEDUP

    def cost(self, gpu: Gpu) -> Cost:
        read = sum(
            _in_sectors(self._footprints.elements(offsets, self._number(buffer.length)) * buffer.dtype.itemsize)
            for buffer, offsets in self._offsets.items()
        )
        dram_bytes = read + self._written + 2 * self._exchanged
        threads, instruction_rate = self._blocks * self._threads, gpu.flops / 2

        def busy(wanted: int) -> float:
            return max(min(1, self._blocks / gpu.multiprocessors, threads / gpu.multiprocessors / wanted), 1e-9)

        # A multiprocessor can draw several times its share of the memory's bandwidth.
        bandwidth = gpu.bytes_per_second * min(1, _CACHE_SPEEDUP * busy(_THREADS_FOR_MEMORY))
        limits = [
            dram_bytes / bandwidth,
            self._loaded / (gpu.bytes_per_second * _CACHE_SPEEDUP * busy(_THREADS_FOR_MEMORY)),
            self._instructions / instruction_rate,
            self._longest * gpu.multiprocessors * _THREADS_FOR_ARITHMETIC / instruction_rate,
            self._tensor_flops / gpu.tensor_flops / busy(1),
        ]
        # The units overlap only in part, so that work is never free.
        seconds = gpu.launch_seconds + math.hypot(*limits) + (HANDOVER_SECONDS if self._exchanged else 0)
        arithmetic = max(self._tensor_flops / gpu.tensor_flops, (self._flops - self._on_tensor_cores) / gpu.flops)
        roofline = max(dram_bytes / gpu.bytes_per_second, arithmetic)
        return Cost(1, round(dram_bytes), round(self._flops), seconds, roofline)

    def _add(self, part: Schedule, work: Work, threads: int) -> None:
        number = self._number
        everything = sum(_in_sectors(number(output.length) * output.dtype.itemsize) for output in part.outputs)
        self._written += everything if work.written is None else number(work.written)
        self._exchanged += number(work.exchanged)
        self._flops += number(work.flops) + number(work.tensor_flops)
        self._on_tensor_cores += number(work.tensor_flops)
        self._instructions += number(work.flops) / 2  # they come as fused multiply-adds
        self._instructions += number(work.moves)
        self._loaded += number(work.wasted)
        self._tensor_flops += number(work.tensor_flops) * work.tensor_type.itemsize / 2
        counts: dict[Scalar, float] = {}
        pending = [(root, float(number(times))) for root, times in work.evaluations]
        while pending:
            root, times = pending.pop()
            repeats = times / max(self._footprints.combinations(root.variables), 1)
            for scalar in walk(root, loops=False, branches=False):
                # What does not depend on a thread's inner loops is hoisted out of them, but those are short.
                least = max(threads, times / _INNER_LOOP if scalar.variables else 0)
                count = min(times, max(self._footprints.combinations(scalar.variables) * repeats, least))
                if count > counts.get(scalar, 0):
                    counts[scalar] = count
                    if isinstance(scalar, Branch):
                        share = 1 if anchors(scalar) else 1 / 2
                        pending += [(side, count * share) for side in scalar.operands[1:]]
                    elif isinstance(scalar, Anchor) and scalar.family not in work.given:
                        pending.append((scalar.body, count * number(scalar.loop.extent)))
        for scalar, count in counts.items():
            self._count(scalar, count, work)

    def _count(self, scalar: Scalar, count: float, work: Work) -> None:
        slowdown = {DataType.DOUBLE: _DOUBLE_SLOWDOWN, DataType.INT64: 2}.get(scalar.dtype, 1)
        match scalar:
            case Load():
                self._offsets[scalar.buffer].add(scalar.offset)
                self._loaded += count * scalar.buffer.dtype.itemsize
                terms = _TERMS_OF_A_COPY if scalar in work.copied else len(strides(scalar.offset))
                self._instructions += count * terms / 2  # its address, which lanes share
            case Checked():
                self._instructions += count * 4
            case Apply():
                self._flops += count
                self._instructions += count * slowdown * (1 if scalar.name in _SIMPLE else _LIBRARY_INSTRUCTIONS)
            case Anchor() if scalar.family not in work.given:
                steps = count * self._number(scalar.loop.extent)
                self._flops += steps
                self._instructions += steps * (slowdown + 2)  # with the loop's own
