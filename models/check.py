"""The regression suite: each optimized zoo model must be valid, correct, and no worse than recorded."""

import argparse
import json
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from hexopt import optimize
from hexopt.base.errors import HexoptError
from hexopt.optimizer import Result
from hexopt.passes.opset import ConversionError
from models.reference import Reference
from models.zoo import ZOO, Entry, RecipeError

RECORD = Path(__file__).with_name("recorded.json")
MOST_GROWTH = 1.01

Counts = dict[str, int]  # fewer is better


@dataclass(frozen=True)
class Configuration:
    name: str
    target: str
    opset: int | None = None

    def goal(self, entry: Entry) -> int | None:
        return {None: entry.goal, 23: entry.goal_at_23}[self.opset] if self.target == "onnx" else None


CONFIGURATIONS = (Configuration("onnx", "onnx"), Configuration("onnx-23", "onnx", 23), Configuration("cuda", "cuda"))


@dataclass
class Outcome:
    original_nodes: int | None = None
    counts: Counts = field(default_factory=dict)
    growth: float | None = None
    error: float | None = None
    faults: list[str] = field(default_factory=list)
    convertible: bool = True


def examine(reference: Reference, configuration: Configuration) -> Outcome:
    """Optimizes one model in one way. Whatever goes wrong is a fault of this case, and the suite goes on."""
    outcome = Outcome()
    with tempfile.TemporaryDirectory(prefix="hexopt-") as scratch:
        optimized = Path(scratch, "optimized.onnx")
        try:
            result = optimize(reference.path, optimized, target=configuration.target, opset=configuration.opset)
            outcome.original_nodes, outcome.counts = result.nodes_before, _counts(result, configuration)
            outcome.growth = optimized.stat().st_size / reference.path.stat().st_size
            if outcome.growth > MOST_GROWTH:
                outcome.faults.append(f"the file grew by {outcome.growth - 1:.1%}")
            onnx.checker.check_model(optimized, full_check=True)
            agreement = reference.compare(optimized)
            outcome.error = agreement.relative_error
            outcome.faults += agreement.differences
        except HexoptError as error:
            outcome.convertible = not isinstance(error, ConversionError)
            outcome.faults.append(str(error))
        except Exception:
            outcome.faults.append(traceback.format_exc().rstrip())
    return outcome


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
    faults = (f"    {line}" for fault in outcome.faults for line in fault.splitlines())
    return "\n".join([_ROW.format(entry.name, configuration.name, *cells, status + missed), *faults])


def _cell(number: float | None, spec: str) -> str:
    return "" if number is None else format(number, spec)


def check(entries: Sequence[Entry], record_file: Path, *, record: bool) -> bool:
    """Prints a row for each case. With `record`, the counts of the cases that pass replace those in `record_file`."""
    records: dict[str, dict[str, Counts]] = json.loads(record_file.read_text())
    tally: Counter[str] = Counter()
    print(_ROW.format(*_HEADINGS).rstrip())
    for entry in entries:
        reference = Reference(entry.path(), entry.feeds(), entry.unquantized.path() if entry.unquantized else None)
        for configuration in CONFIGURATIONS:
            outcome = examine(reference, configuration)
            recorded = records.get(entry.name, {}).get(configuration.name, {})
            if not record:
                outcome.faults += regressions(outcome.counts, recorded)
            elif not outcome.faults:
                records.setdefault(entry.name, {})[configuration.name] = outcome.counts
                record_file.write_text(json.dumps(records, indent=2) + "\n")
            status = _status(outcome, recorded)
            tally[status] += 1
            print(_report(entry, configuration, outcome, recorded, status), flush=True)
    print(f"{tally['passed']} passed, {tally['FAILED']} failed")
    return not tally["FAILED"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m models.check", description=__doc__)
    parser.add_argument("--only", nargs="+", action="extend", choices=ZOO, metavar="NAME", help=", ".join(ZOO))
    parser.add_argument("--record", action="store_true", help=f"write the counts of correct results to {RECORD.name}")
    arguments = parser.parse_args()
    try:
        return 0 if check([ZOO[name] for name in arguments.only or ZOO], RECORD, record=arguments.record) else 1
    except RecipeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    sys.exit(main())
