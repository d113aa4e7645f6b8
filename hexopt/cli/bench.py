"""Time a model before and after optimizing, on hexopt and on every other provider, and profile its kernels."""

from __future__ import annotations

import argparse
import dataclasses
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hexopt.base.options import GPUS
from hexopt.base.progress import showing_progress
from hexopt.base.wording import in_bytes, in_flops, in_seconds, operators_in_words, shapes_in_words
from hexopt.cli.arguments import add_repeatable, add_workload, workload_in
from hexopt.cli.output import Status, print_summary, print_table

if TYPE_CHECKING:
    from hexopt.measuring.benchmark import Benchmark, Latency
    from hexopt.measuring.profile import KernelProfile

_CLOCKS = {"host": "the host's clock", "events": "device events"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_workload(parser)
    parser.add_argument("--original", metavar="FILE", help="the model that MODEL was optimized from, to compare with")
    parser.add_argument(
        "--device", help="cuda, cpu or sim, which counts and cannot time (default: cuda if there is a GPU, else cpu)"
    )
    parser.add_argument("--gpu", metavar="NAME", help=f"the GPU to model: sm_NN, {', '.join(GPUS)}")
    add_repeatable(parser, "--provider", "of the other providers, time only this one")
    parser.add_argument("--runs", type=int, metavar="N", help="timed runs (default: 10 to 1000, as fit in 2 seconds)")
    parser.add_argument("--resident", action="store_true", help="keep inputs and outputs on the GPU, and copy nothing")


def run(arguments: argparse.Namespace) -> Status:
    from hexopt.measuring.benchmark import bench

    keywords = {name: getattr(arguments, name) for name in ("original", "device", "gpu", "runs", "resident")}
    with showing_progress():
        found = bench(arguments.model, providers=arguments.provider, **keywords, **workload_in(arguments))
    if arguments.json:
        print(json.dumps(dataclasses.asdict(found)))
    else:
        _print_kernels(found.kernels)
        _print_latencies(found.latencies)
        print_summary(f"{arguments.model} in {found.precision}", _summary(found))
    return Status.DONE if found.ok else Status.DIFFERENT


def _print_kernels(kernels: Sequence[KernelProfile]) -> None:
    """Launches that do the same work share a row, with their mean. The costliest row is the first."""
    if not kernels:
        return
    is_measured, is_counted = kernels[0].measured_seconds is not None, kernels[0].instructions is not None
    groups: dict[object, list[KernelProfile]] = {}
    for each in kernels:
        groups.setdefault((each.schedule, each.operators, each.dram_bytes, each.flops), []).append(each)

    def seconds(group: Sequence[KernelProfile]) -> float:
        return sum((each.measured_seconds if is_measured else each.modelled_seconds) or 0 for each in group)

    times = ("measured", "of roofline") if is_measured else ("modelled", "of roofline (modelled)")
    rows = [["schedule", "launches", "bytes", "FLOPs", *times, *["instructions"] * is_counted, "first node: operators"]]
    for group in sorted(groups.values(), key=seconds, reverse=True):
        first, mean = group[0], seconds(group) / len(group)
        work = ("", "") if first.dram_bytes is None else (in_bytes(first.dram_bytes), in_flops(first.flops or 0))
        share = f"{first.roofline_seconds / mean:.0%}" if first.roofline_seconds and mean else ""
        counted = [f"{sum(each.instructions or 0 for each in group) // len(group):,}"] * is_counted
        what = f"{first.node}: {operators_in_words(first.operators)}" if first.node else ""
        rows.append([first.schedule, str(len(group)), *work, in_seconds(mean) if mean else "", share, *counted, what])
    print_table(rows, "<>>>>>>")
    print()


def _print_latencies(latencies: Sequence[Latency]) -> None:
    if not latencies:
        return
    rows = [("provider", "model", "median", "p99", "speed-up", "error", "")]
    baseline = next((each.median_seconds for each in latencies if each.median_seconds), 0)
    for each in latencies:
        times, remark = ("", "", ""), f"{each.status.upper()}: {each.problem}"
        if each.median_seconds and each.p99_seconds:
            gain = f"{baseline / each.median_seconds:.2f}×"
            times = in_seconds(each.median_seconds), in_seconds(each.p99_seconds), gain
            remark = f"{each.runs} run{'s' * (each.runs > 1)}, by {_CLOCKS[each.clock or '']}"
        elif each.status == "ok":
            remark = f"simulated, so not timed: {each.instructions or 0:,} instructions"
        error = "" if each.relative_error is None else f"{each.relative_error:.1e}"
        rows.append((each.provider.removesuffix("ExecutionProvider"), each.model, *times, error, remark))
    print_table(rows, "<<>>>>")
    print()


def _summary(found: Benchmark) -> list[tuple[str, str]]:
    rows = [("inputs", shapes_in_words(found.input_shapes)), ("launches", str(len(found.kernels)))]
    if found.card:
        total = sum(each.measured_seconds or 0 for each in found.kernels)
        rows.append(("GPU", f"{found.card}; the rooflines are those of a nominal {found.modelled_gpu}"))
        rows.append(("copies", "none: inputs and outputs stay on it" if found.resident else "to and from it are timed"))
        rows += [("kernels", f"{in_seconds(total)}, measured one by one")] if total else []
    elif found.modelled_seconds:
        rows.append(("GPU time", f"{in_seconds(found.modelled_seconds)}, modelled for {found.modelled_gpu}"))
    return rows + [("note", note) for note in found.notes]
