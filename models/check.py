"""The regression suite: each optimized zoo model must be valid, correct, and no worse than recorded."""

import argparse
import functools
import json
import operator
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import onnx

from hexopt import optimize
from hexopt.base.errors import HexoptError
from hexopt.optimizer import Result
from hexopt.passes.opset import ConversionError
from models import architectures
from models.architectures import Build
from models.lengths import simulate_lengths
from models.reference import Reference
from models.simulation import Simulation, simulate, simulate_quantized
from models.zoo import ZOO, Entry, RecipeError

RECORD = Path(__file__).with_name("recorded.json")
MOST_GROWTH = 1.01
# Unless all kernels are asked for, so many are compiled, at about 0.4 CPU seconds each, and these plans are not made.
MOST_COMPILED = 160
SLOW_TO_PLAN = (("piper", "fp16"), ("resnet50_bn_dyn", "tf32"), ("resnet50_bn_dyn", "fp16"))

Counts = dict[str, int]  # fewer is better
T = TypeVar("T")


@dataclass(frozen=True)
class Configuration:
    name: str
    target: str
    opset: int | None = None
    simulated: bool = False
    compiled: bool = False
    all_kernels: bool = False

    @property
    def is_for_kernels(self) -> bool:
        """Then it takes the file that an earlier row has optimized, if there is one."""
        return self.simulated or self.compiled

    def goal(self, entry: Entry) -> int | None:
        return {None: entry.goal, 23: entry.goal_at_23}[self.opset] if self.target == "onnx" else None


CONFIGURATIONS = (
    Configuration("onnx", "onnx"),
    Configuration("onnx-23", "onnx", 23),
    Configuration("cuda", "cuda"),
    Configuration("sim", "cuda", simulated=True),
    Configuration("compile", "cuda", compiled=True),
)
TARGETS = tuple(configuration.name for configuration in CONFIGURATIONS)


@dataclass
class Outcome:
    original_nodes: int | None = None
    counts: Counts = field(default_factory=dict)
    growth: float | None = None
    error: float | None = None
    faults: list[str] = field(default_factory=list)
    convertible: bool = True
    simulation: Simulation | None = None
    builds: list[Build] = field(default_factory=list)  # for the end, since models share kernels


def examine(entry: Entry, configuration: Configuration, reference: Callable[[], Reference], scratch: str) -> Outcome:
    """Optimizes one model in one way. Whatever goes wrong is a fault of this case, and the suite goes on."""
    outcome = Outcome()
    optimized = Path(scratch, f"{configuration.target}.onnx")
    try:
        if not (configuration.is_for_kernels and optimized.exists()):
            result = optimize(entry.path(), optimized, target=configuration.target, opset=configuration.opset)
        if configuration.simulated:
            _examine_kernels(entry, optimized, outcome)
        elif configuration.compiled:
            outcome.builds = list(_builds(entry, optimized, configuration.all_kernels))
        else:
            outcome.original_nodes, outcome.counts = result.nodes_before, _counts(result, configuration)
            _examine_graph(reference(), optimized, outcome)
    except HexoptError as error:
        outcome.convertible = not isinstance(error, ConversionError)
        outcome.faults.append(str(error))
    except Exception:
        outcome.faults.append(traceback.format_exc().rstrip())
    return outcome


def _examine_graph(reference: Reference, optimized: Path, outcome: Outcome) -> None:
    outcome.growth = optimized.stat().st_size / reference.path.stat().st_size
    if outcome.growth > MOST_GROWTH:
        outcome.faults.append(f"the file grew by {outcome.growth - 1:.1%}")
    onnx.checker.check_model(optimized, full_check=True)
    agreement = reference.compare(optimized)
    outcome.error = agreement.relative_error
    outcome.faults += agreement.differences


def _examine_kernels(entry: Entry, optimized: Path, outcome: Outcome) -> None:
    original, feeds = entry.path(), entry.feeds(simulated=True)
    if entry.short_sizes:
        short = {f"size {sizes}": entry.inputs(**sizes) for sizes in entry.short_sizes}
        outcome.simulation = simulate_lengths(original, optimized, feeds["usual"], short)
    elif entry.unquantized:
        outcome.simulation = simulate_quantized(original, optimized, feeds, entry.unquantized.path())
    else:
        outcome.simulation = simulate(
            original, optimized, feeds, decodes=entry.has_cache, is_convolutional=entry.is_convolutional
        )
    launches = outcome.counts["launches"] = outcome.simulation.launches["usual"]
    outcome.error = outcome.simulation.relative_error
    outcome.faults += outcome.simulation.faults
    if entry.most_launches and launches > entry.most_launches:
        outcome.faults.append(f"{launches} launches are more than the {entry.most_launches} allowed")


def _builds(entry: Entry, optimized: Path, all_kernels: bool) -> Iterator[Build]:
    feed = entry.feeds()["usual"]
    for precision in ("int8",) if entry.unquantized else ("tf32", "fp16"):
        if all_kernels or (entry.name, precision) not in SLOW_TO_PLAN:
            model = optimize(entry.path(), precision=precision).model if precision == "fp16" else optimized
            yield from architectures.builds_of(model, feed, entry.name, precision)


def _compile(builds: Collection[Build], most: int | None, jobs: int) -> bool:
    compiled = architectures.sample_of(builds, most)
    faults = list(architectures.faults_of(builds, compiled, jobs))
    targets = ", ".join(f"sm_{number}" for number in architectures.ARCHITECTURES)
    headline = f"compiled {len(compiled)} of {len(builds)} distinct kernels for {targets}"
    print(f"{headline}: {'FAILED' if faults else 'passed'}", *faults, sep="\n    ", flush=True)
    return not faults


def regressions(counts: Counts, recorded: Counts) -> Iterator[str]:
    for name, count in counts.items():
        if name not in recorded:
            yield f"no count of {name} is recorded; run with --record"
        elif count > recorded[name]:
            yield f"{name} rose from {recorded[name]} to {count}"


def _counts(result: Result, configuration: Configuration) -> Counts:
    if configuration.target == "onnx":
        return {"nodes": result.nodes_after}
    return {"nodes": result.nodes_after, "fused": sum(result.fused.values()), "on CPU": sum(result.unfused.values())}


def _status(outcome: Outcome, recorded: Counts) -> str:
    """An opset may be out of a model's reach, unless the record shows that it was once reached."""
    if not outcome.convertible and not recorded:
        return "not convertible"
    return "FAILED" if outcome.faults else "passed"


_ROW = "{:16} {:8} {:>8} {:>6} {:>8} {:>6} {:>6} {:>6} {:>7} {:>8}  {}"
_HEADINGS = ("model", "target", "original", "nodes", "recorded", "goal", "fused", "on CPU", "size", "error", "")


def _report(entry: Entry, configuration: Configuration, outcome: Outcome, recorded: Counts, status: str) -> str:
    nodes, goal = outcome.counts.get("nodes"), configuration.goal(entry)
    missed = ", over its goal" if nodes and goal and nodes > goal else ""
    counts = outcome.original_nodes, nodes, recorded.get("nodes"), goal, *map(outcome.counts.get, ("fused", "on CPU"))
    cells = [*(_cell(count, "d") for count in counts), _cell(outcome.growth, ".1%"), _cell(outcome.error, ".1e")]
    details = [_figures(outcome.simulation, entry)] if outcome.simulation else []
    lines = (f"    {line}" for text in (*details, *outcome.faults) for line in text.splitlines())
    return "\n".join([_ROW.format(entry.name, configuration.name, *cells, status + missed), *lines])


def _figures(simulation: Simulation, entry: Entry) -> str:
    launches = f"{simulation.launches['usual']} launches (limit {entry.most_launches})"
    if not simulation.utilization:
        return launches
    return (
        f"{launches}; "
        f"{simulation.utilization['usual']:.1%} of the sectors' bytes used; "
        f"modelled bytes off by at most {simulation.bytes_error:.1%}; "
        f"pool at most {simulation.pool_ratio:.3f} times the live bytes; "
        f"wavefronts at most {simulation.wavefront_ratio:.3f} times the conflict-free ones"
    )


def _cell(number: float | None, spec: str) -> str:
    return "" if number is None else format(number, spec)


def _check_model(
    entry: Entry, names: Collection[str], recorded: Mapping[str, Counts], record: bool, all_kernels: bool
) -> list[tuple[Configuration, Outcome]]:
    """One model's cases, in a worker process. `names` picks the configurations."""
    unquantized = entry.unquantized.path() if entry.unquantized else None
    reference = functools.cache(lambda: Reference(entry.path(), entry.feeds(), unquantized))
    cases = []
    with tempfile.TemporaryDirectory(prefix="hexopt-") as scratch:
        for configuration in CONFIGURATIONS:
            if configuration.name in names and (entry.most_launches or not configuration.is_for_kernels):
                outcome = examine(entry, replace(configuration, all_kernels=all_kernels), reference, scratch)
                outcome.faults += [] if record else regressions(outcome.counts, recorded.get(configuration.name, {}))
                cases.append((configuration, outcome))
    return cases


def check(
    entries: Sequence[Entry],
    record_file: Path,
    *,
    record: bool,
    targets: Collection[str] = TARGETS,
    jobs: int = 1,
    all_kernels: bool = False,
) -> bool:
    """Prints a row for each case. With `record`, the counts of the cases that pass replace those in `record_file`."""
    records: dict[str, dict[str, Counts]] = json.loads(record_file.read_text())
    tally: Counter[str] = Counter()
    builds: dict[Build, None] = {}
    for entry in entries:
        entry.path()  # made here, since two workers may need one model
    print(_ROW.format(*_HEADINGS).rstrip(), flush=True)
    tasks = [functools.partial(_check_model, e, targets, records.get(e.name, {}), record, all_kernels) for e in entries]
    for entry, cases in zip(entries, _results(tasks, jobs), strict=True):
        for configuration, outcome in cases:
            recorded = records.get(entry.name, {}).get(configuration.name, {})
            builds |= dict.fromkeys(outcome.builds)
            if record and outcome.counts and not outcome.faults:
                records.setdefault(entry.name, {})[configuration.name] = outcome.counts
                record_file.write_text(json.dumps(records, indent=2) + "\n")
            status = _status(outcome, recorded)
            tally[status] += 1
            print(_report(entry, configuration, outcome, recorded, status), flush=True)
    if builds:
        tally["passed" if _compile(builds, None if all_kernels else MOST_COMPILED, jobs) else "FAILED"] += 1
    print(f"{tally['passed']} passed, {tally['FAILED']} failed")
    return not tally["FAILED"]


def _results(tasks: Sequence[Callable[[], T]], jobs: int) -> Iterator[T]:
    """In order. Each task has a process of its own, since the simulator is one device that runs on one core."""
    if min(jobs, len(tasks)) <= 1:
        yield from map(operator.call, tasks)
        return
    with ProcessPoolExecutor(jobs, max_tasks_per_child=1) as pool:
        yield from pool.map(operator.call, tasks)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m models.check", description=__doc__)
    parser.add_argument("--only", nargs="+", action="extend", choices=ZOO, metavar="NAME", help=", ".join(ZOO))
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS, help="check only these rows")
    parser.add_argument("--jobs", type=int, default=2, metavar="N", help="models to check at once (default: 2)")
    parser.add_argument("--all-kernels", action="store_true", help=f"compile all, not only {MOST_COMPILED}")
    parser.add_argument("--record", action="store_true", help=f"write the counts of correct results to {RECORD.name}")
    arguments = parser.parse_args()
    entries = [ZOO[name] for name in arguments.only or ZOO]
    try:
        passed = check(
            entries,
            RECORD,
            record=arguments.record,
            targets=arguments.targets,
            jobs=arguments.jobs,
            all_kernels=arguments.all_kernels,
        )
    except RecipeError as error:
        sys.exit(str(error))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
