"""Each launch of a run: what the cost model says of it and, on a device, what it took."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median

from hexopt.base.options import GPUS
from hexopt.ep.device import Device
from hexopt.ep.programs.program import Program
from hexopt.ep.timing import Lap, Profiler
from hexopt.expr.size import evaluate
from hexopt.graph.edit import label
from hexopt.kernels import Gpu
from hexopt.kernels.cost import cost_of
from hexopt.kernels.gpu import model_named
from hexopt.measuring.sampling import Amount, Budget


@dataclass(frozen=True)
class KernelProfile:
    schedule: str
    # These come from the plan, so they are missing where the run did not follow it.
    node: str | None = None
    operators: tuple[str, ...] = ()
    dram_bytes: int | None = None
    flops: int | None = None
    roofline_seconds: float | None = None
    modelled_seconds: float | None = None
    modelled_roofline_share: float | None = None
    # These two come only from a GPU,
    measured_seconds: float | None = None
    measured_roofline_share: float | None = None
    instructions: int | None = None  # and this only from the simulator.


def model_like(device: Device) -> str:
    """The model of GPU whose nominal rates stand for a device's: by its name, or else by its architecture."""
    squashed = device.name.lower().replace("rtx ", "rtx")
    named = (name for name in GPUS if re.search(rf"{name}(?!\d)", squashed))
    return next(named, None) or model_named(device.sm)


def modelled(programs: Sequence[Program], rated: Gpu) -> Iterator[KernelProfile]:
    for program in programs:
        number = functools.cache(functools.partial(evaluate, values=program.symbols))
        costs = {grid: cost_of([grid], rated, number) for grid in {call.grid for call in program.calls}}
        for call in program.calls:
            cost = costs[call.grid]
            counts = cost.dram_bytes, cost.flops
            times = cost.roofline_seconds, cost.seconds, cost.roofline_seconds / cost.seconds
            yield KernelProfile(call.kernel.name, label(call.node), call.operators, *counts, *times)


def measured(
    planned: Sequence[KernelProfile], run: Callable[[], object], device: Device, budget: Budget, notes: list[str]
) -> list[KernelProfile]:
    profiler = Profiler(device)

    def profiled() -> list[Lap]:
        with profiler.recording() as laps:
            run()
        return laps

    runs = budget.collect(profiled)
    names = [lap.kernel for lap in runs[0]]
    if names != [each.schedule for each in planned]:
        notes.append("the run's launches are not those of the plan, as under control flow, so they have no rooflines")
        planned = list(map(KernelProfile, names))
    alike = [laps for laps in runs if [lap.kernel for lap in laps] == names]
    amounts = (Amount.of(median(lap.seconds for lap in laps), device) for laps in zip(*alike, strict=True))
    return [_with(amount, each) for each, amount in zip(planned, amounts, strict=True)]


def _with(amount: Amount, kernel: KernelProfile) -> KernelProfile:
    share = kernel.roofline_seconds / amount.seconds if kernel.roofline_seconds and amount.seconds else None
    return replace(
        kernel, measured_seconds=amount.seconds, measured_roofline_share=share, instructions=amount.instructions
    )
