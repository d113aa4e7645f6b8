"""An optimized model's kernels on the simulator, held to the original's results and to what `hexopt plan` says."""

import functools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hexopt import plan, sim
from hexopt.base.wording import first_few
from hexopt.graph.load import load
from hexopt.planner import Report
from hexopt.verifier.agreement import BOUNDS, Agreement, precision_of, relative_error
from hexopt.verifier.runner import Runner
from hexopt.verifier.sensitivity import Sensitivity
from models import integers
from models.coalescing import Coalescing
from models.decoding import greedy_tokens
from models.reference import QUANTIZED_SLACK
from models.synthetic.builder import Arrays

MOST_BYTES_ERROR = 0.1
MOST_POOL_RATIO = 1.1
MOST_WAVEFRONT_RATIO = 1.1


@dataclass
class Simulation:
    relative_error: float | None = None
    bytes_error: float = 0  # of the cost model, on its worst kernel
    pool_ratio: float = 1  # to the peak of live bytes, on the worst feed
    wavefront_ratio: float = 1  # to the count with no bank conflicts, on the worst feed
    launches: dict[str, int] = field(default_factory=dict)  # by the name of the feed
    utilization: dict[str, float] = field(default_factory=dict)  # of the global sectors that warps touch
    faults: list[str] = field(default_factory=list)


def simulate(
    original: Path, optimized: Path, feeds: Mapping[str, Arrays], *, decodes: bool, is_convolutional: bool
) -> Simulation:
    found, model = Simulation(), load(optimized)
    agreement = Agreement(BOUNDS[precision := precision_of(model, on_device=True)])
    with tempfile.TemporaryDirectory(prefix="hexopt-") as scratch:
        reference = Runner(original, load(original), "cpu", Path(scratch, "original"))
        device = Runner(optimized, model, "sim", Path(scratch, "optimized"))
        sensitivity = Sensitivity(original, precision, Path(scratch, "rounded"))
        for size, feed in feeds.items():
            outputs, launches, _ = _run(device, optimized, size, feed, found)
            agreement.compare_run(
                f"{size} size", reference.run(feed), outputs, functools.partial(sensitivity.run, feed)
            )
            if is_convolutional:
                found.faults += [f"{size} size: {fault}" for fault in Coalescing.of(model, feed, launches).faults()]
        if decodes and (wanted := greedy_tokens(reference.run)) != (got := greedy_tokens(device.run)):
            found.faults.append(f"the greedy tokens {wanted} became {got}")
        found.faults += placement_faults(device)
    found.relative_error = agreement.relative_error
    found.faults += first_few(agreement.differences)
    return found


def simulate_quantized(original: Path, optimized: Path, feeds: Mapping[str, Arrays], unquantized: Path) -> Simulation:
    """Its error is that from the float model, and is held to the original's."""
    found, model, before = Simulation(), load(optimized), sim.allocated_bytes()
    with tempfile.TemporaryDirectory(prefix="hexopt-") as scratch:
        exact, reference = (Runner(path, load(path), "cpu", Path(scratch, "cpu")) for path in (unquantized, original))
        device = Runner(optimized, model, "sim", Path(scratch, "optimized"))
        for size, feed in feeds.items():
            outputs, _, report = _run(device, optimized, size, feed, found)
            if size == "usual":
                found.faults += integers.memory_faults(model, feed, sim.allocated_bytes() - before, report)
                found.faults += first_few([*integers.schedule_faults(report), *integers.kernel_faults(optimized, feed)])
            theirs = reference.run(feed)
            for name, wanted in exact.run(feed).items():
                agreement = Agreement(QUANTIZED_SLACK * relative_error(wanted, theirs[name]))
                agreement.compare(f"{size} size: against the float model, output {name!r}", wanted, outputs[name])
                found.relative_error = max(found.relative_error or 0, agreement.relative_error or 0)
                found.faults += agreement.differences
        found.faults += placement_faults(device)
    return found


def _run(
    device: Runner, optimized: Path, size: str, feed: Arrays, found: Simulation
) -> tuple[Arrays, list[sim.Launch], Report]:
    """One run, which is counted and held to the plan."""
    with sim.recording() as launches:
        outputs = device.run(feed)
    found.launches[size] = len(launches)
    found.utilization[size] = sum((launch.traffic for launch in launches), sim.Traffic()).utilization
    faults = _against_the_plan(report := plan(optimized, inputs=feed), launches, found)
    found.faults += [f"{size} size: {fault}" for fault in (*first_few(list(faults)), *conflict_faults(launches))]
    found.wavefront_ratio = max(found.wavefront_ratio, wavefront_ratio(*launches))
    return outputs, launches, report


def wavefront_ratio(*launches: sim.Launch) -> float:
    """Of the shared-memory wavefronts, to those that there would be with no bank conflict."""
    conflicts = sum(launch.counters.bank_conflicts for launch in launches)
    wavefronts = sum(launch.counters.shared_wavefronts for launch in launches)
    return wavefronts / (wavefronts - conflicts) if conflicts else 1


def conflict_faults(run: Sequence[sim.Launch]) -> Iterator[str]:
    if (ratio := wavefront_ratio(*run)) > MOST_WAVEFRONT_RATIO:
        worst = max(run, key=lambda launch: launch.counters.bank_conflicts)
        cause = f"kernel {run.index(worst)} ({worst.kernel}) has the most conflicts"
        yield f"shared memory takes {ratio:.2f} times the conflict-free wavefronts; {cause}"


def placement_faults(device: Runner) -> Iterator[str]:
    if host_nodes := device.host_nodes():
        yield f"ran on the CPU provider: {', '.join(first_few(host_nodes))}"


def _against_the_plan(report: Report, launches: Sequence[sim.Launch], found: Simulation) -> Iterator[str]:
    ratio = report.pool_bytes / max(report.peak_live_bytes, 1)
    found.pool_ratio = max(found.pool_ratio, ratio)
    if ratio > MOST_POOL_RATIO:
        yield f"the pool is {ratio:.2f} times the peak of live bytes"
    if report.launches != len(launches):
        yield f"the plan has {report.launches} launches, and the simulator counted {len(launches)}"
        return
    for number, (planned, counted) in enumerate(zip(report.kernels, launches, strict=True)):
        moved = counted.traffic.dram_bytes
        error = abs(planned.dram_bytes / moved - 1)
        found.bytes_error = max(found.bytes_error, error)
        if error > MOST_BYTES_ERROR:
            yield f"kernel {number} ({planned.schedule}) is modelled at {planned.dram_bytes} bytes, and moved {moved}"
