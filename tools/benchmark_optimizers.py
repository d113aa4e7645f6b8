"""Runs `hexopt optimize --target onnx` and the installed peers on the zoo, side by side."""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import metadata, util
from pathlib import Path

from hexopt.graph.edit import count_nodes
from hexopt.graph.load import load
from models.zoo import ZOO, Entry
from tools.inference_times import prepare, time_ratios
from tools.measuring import (
    MEGABYTE,
    Cost,
    ProcessError,
    measure,
    measure_hexopt,
    memory_limit,
    print_table,
    stored_bytes,
)
from tools.peers import PEERS

ORIGINAL, HEXOPT, LIMIT = "original", "hexopt", "hexopt's limit"
HEXOPT_AT_23 = "hexopt --opset 23"

Optimizer = Callable[[Path, Path], Cost]
Table = dict[str, dict[str, float]]  # by model, then by column; whatever failed is missing


@dataclass
class Row:
    """One model's figures, each by column."""

    nodes: dict[str, float]
    megabytes: dict[str, float]
    seconds: dict[str, float]
    peak_megabytes: dict[str, float]
    inference: dict[str, float]


def benchmark(entry: Entry, optimizers: Mapping[str, Optimizer], repeats: int, rounds: int) -> Row:
    source = entry.path()
    with tempfile.TemporaryDirectory(prefix="hexopt-") as scratch:
        outputs = {name: Path(scratch, f"{index}.onnx") for index, name in enumerate(optimizers)}
        costs = _costs({name: partial(run, source, outputs[name]) for name, run in optimizers.items()}, repeats)
        files = {ORIGINAL: source} | {name: outputs[name] for name in costs}
        peaks = {LIMIT: memory_limit(stored_bytes(source))} | {name: cost.peak_bytes for name, cost in costs.items()}
        return Row(
            nodes={name: count_nodes(load(file)) for name, file in files.items()},
            megabytes={name: stored_bytes(file) / MEGABYTE for name, file in files.items()},
            seconds={name: cost.seconds for name, cost in costs.items()},
            peak_megabytes={name: peak / MEGABYTE for name, peak in peaks.items()},
            inference=_inference(entry, files, rounds) if rounds else {},
        )


def _costs(runs: Mapping[str, Callable[[], Cost]], repeats: int) -> dict[str, Cost]:
    costs: dict[str, list[Cost]] = {name: [] for name in runs}
    for _ in range(repeats):
        for name in list(costs):
            try:
                costs[name].append(runs[name]())
            except ProcessError as error:
                print(f"  {name} failed: {error}", file=sys.stderr)
                del costs[name]
    return {name: Cost.best(samples) for name, samples in costs.items()}


def _inference(entry: Entry, files: Mapping[str, Path], rounds: int) -> dict[str, float]:
    """The original is also timed against a second session of itself, which shows the noise."""
    inferences = {}
    for name, file in files.items():
        try:
            inferences[name] = prepare(file, entry.inputs())
        except Exception as error:  # ONNX Runtime's errors have no common base class
            print(f"  the result of {name} does not run: {error}", file=sys.stderr)
    return time_ratios(prepare(files[ORIGINAL], entry.inputs()), inferences, rounds)


def total_ratio(table: Table, column: str) -> float | None:
    """hexopt's total over the column's, on the models that both have a figure for."""
    rows = [row for row in table.values() if HEXOPT in row and column in row]
    return sum(row[HEXOPT] for row in rows) / sum(row[column] for row in rows) if rows else None


def _print(title: str, table: Table, columns: Sequence[str], spec: str, *, totals: bool = True) -> None:
    def cell(number: float | None, spec: str = spec) -> str:
        return "failed" if number is None else format(number, spec)

    def summary(combine: Callable[[list[float]], float], column: str) -> str:
        figures = [row[column] for row in table.values() if column in row]
        return cell(combine(figures) if len(figures) == len(table) else None)

    rows = [[model, *(cell(row.get(column)) for column in columns)] for model, row in table.items()]
    if totals:
        rows.append(["total", *(summary(sum, column) for column in columns)])
        rows.append(["hexopt ÷ this", *(cell(total_ratio(table, column), ".2f") for column in columns)])
    else:
        rows.append(["geometric mean", *(summary(statistics.geometric_mean, column) for column in columns)])
    print_table(title, ["", *columns], rows)


def report(rows: Mapping[str, Row], optimizers: Sequence[str]) -> None:
    peaks = {model: row.peak_megabytes for model, row in rows.items()}
    _print("Nodes", {model: row.nodes for model, row in rows.items()}, [ORIGINAL, *optimizers], ",d")
    _print("File size, MB", {model: row.megabytes for model, row in rows.items()}, [ORIGINAL, *optimizers], ",.1f")
    _print("CPU time, s", {model: row.seconds for model, row in rows.items()}, optimizers, ",.2f")
    _print("Peak memory, MB", peaks, [LIMIT, *optimizers], ",.0f")
    over = [model for model, peak in peaks.items() if peak.get(HEXOPT, 0) > peak[LIMIT]]
    print(f"\nhexopt is over its memory limit on: {', '.join(over) or 'none'}")
    if inference := {model: row.inference for model, row in rows.items() if row.inference}:
        _print("Inference time ÷ the original's", inference, [ORIGINAL, *optimizers], ".3f", totals=False)


def main() -> None:
    installed = [name for name in PEERS if util.find_spec(name)]
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark_optimizers", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ZOO, default=list(ZOO), metavar="NAME", help=", ".join(ZOO))
    parser.add_argument("--peers", nargs="*", choices=installed, default=installed, help="default: all installed")
    parser.add_argument("--opset-23", action="store_true", help=f"add a column for {HEXOPT_AT_23}")
    parser.add_argument("--repeats", type=int, default=1, metavar="N", help="runs of each optimizer (default: 1)")
    parser.add_argument("--inference", action="store_true", help="time the results on ONNX Runtime's CPU provider")
    parser.add_argument("--rounds", type=int, default=15, metavar="N", help="of --inference (default: 15)")
    arguments = parser.parse_args()
    if min(arguments.repeats, arguments.rounds) < 1:
        parser.error("--repeats and --rounds must be at least 1")

    optimizers: dict[str, Optimizer] = {HEXOPT: measure_hexopt}
    if arguments.opset_23:
        optimizers[HEXOPT_AT_23] = lambda source, destination: measure_hexopt(source, destination, "--opset", "23")
    optimizers |= {name: partial(measure, "-m", "tools.peers", name) for name in arguments.peers}
    print("Peers:", ", ".join(f"{name} {_version(name)}" for name in arguments.peers) or "none")
    rows = {}
    for name in arguments.only:
        print(name, file=sys.stderr, flush=True)
        rows[name] = benchmark(ZOO[name], optimizers, arguments.repeats, arguments.rounds if arguments.inference else 0)
    report(rows, list(optimizers))


def _version(package: str) -> str:
    return metadata.version(metadata.packages_distributions()[package][0])


if __name__ == "__main__":
    main()
