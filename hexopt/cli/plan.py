"""Show the kernels that a model runs as on the GPU, and what each is modelled to cost."""

from __future__ import annotations

import argparse
import dataclasses
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hexopt.base.errors import UsageError
from hexopt.base.options import GPUS, PLACEMENTS, check_choice
from hexopt.base.wording import (
    first_few,
    in_bytes,
    in_flops,
    in_seconds,
    operators_in_words,
    printable,
    shapes_in_words,
)
from hexopt.cli.arguments import add_pipeline, add_repeatable, pipeline_in, sizes_in
from hexopt.cli.output import Status, print_summary, print_table

if TYPE_CHECKING:
    from hexopt.planner.report import Launch, Listing, Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an optimized model, or a plain one to optimize in memory")
    add_repeatable(parser, "--inputs", "the inputs of the run to plan")
    add_repeatable(parser, "--dim", "the size of a dynamic dimension in the run")
    add_repeatable(parser, "--input-shape", "the shape of an input in the run")
    parser.add_argument("--gpu", metavar="NAME", help=f"the GPU to plan for: sm_NN, {', '.join(GPUS)} (default: a100)")
    parser.add_argument("--placement", choices=PLACEMENTS, help="all: keep partitions that do not pay for their copies")
    parser.add_argument("--source", type=int, metavar="N", help="print only the CUDA source of kernel N")
    parser.add_argument("--program", action="store_true", help="also list each shape program, and what is in its pool")
    parser.add_argument(
        "--why", nargs="?", const="", metavar="NODE", help="say why neighbours were not fused: all, or those of a node"
    )
    add_pipeline(parser.add_argument_group("for a plain model, as for `hexopt optimize`"))


def run(arguments: argparse.Namespace) -> Status:
    from hexopt.planner import plan

    keywords = {name: getattr(arguments, name) for name in ("inputs", "gpu", "placement", "program")}
    keywords |= sizes_in(arguments) | pipeline_in(arguments)
    report = plan(arguments.model, **keywords, why=arguments.why is not None)
    if arguments.why:
        check_choice(
            "node", arguments.why, dict.fromkeys([*(each.node for each in report.kernels), *report.host_nodes])
        )
        near = tuple(each for each in report.refusals or () if arguments.why in (each.producer, each.consumer))
        report = dataclasses.replace(report, refusals=near)
    chosen = arguments.source
    if chosen is not None and not 0 <= chosen < report.launches:
        raise UsageError(f"there is no kernel {chosen}; the plan has {report.launches}, numbered from 0")
    if arguments.json:
        fields = dataclasses.asdict(report)
        for number, kernel in enumerate(fields["kernels"]):
            if number != chosen:
                del kernel["source"]
        print(json.dumps(fields))
    elif chosen is not None:
        print(report.kernels[chosen].source, end="")
    else:
        _print_kernels(report.kernels)
        for number, listing in enumerate(report.programs or ()):
            _print_listing(number, listing)
        print_summary(f"{arguments.model} on {report.gpu}", _summary(report))
    return Status.DONE


def _print_kernels(kernels: Sequence[Launch]) -> None:
    if not kernels:
        return
    rows = [("#", "schedule", "grid", "bytes", "FLOPs", "modelled", "node: operators")]
    for number, each in enumerate(kernels):
        costs = in_bytes(each.dram_bytes), in_flops(each.flops), in_seconds(each.modelled_seconds)
        what = f"{each.node}: {operators_in_words(each.operators)}"
        rows.append((str(number), each.schedule, f"{each.blocks}×{each.threads}", *costs, what))
    print_table(rows, "><>>>>")
    print()


def _print_listing(number: int, listing: Listing) -> None:
    launches = [f"{position}  {launch}" for position, launch in enumerate(listing.launches)]
    contents = [f"reads {', '.join(listing.reads) or 'nothing'}", f"runs {', '.join(listing.nodes)}"]
    for title, lines in (("domain", contents), ("shape program", listing.shape_program), ("launches", launches)):
        print(f"{title} {number}", *(printable(f"  {line}") for line in lines), sep="\n")
    print(f"pool {number}: {listing.pool_bytes} bytes, at most {listing.peak_live_bytes} of them live")
    rows = [(f"{b.first}-{b.last}", b.size, str(b.bytes), str(b.offset), b.name) for b in listing.buffers]
    if rows:
        print_table([("lifetime", "size", "bytes", "offset", "buffer"), *rows], ">>>>", indent="  ")
    print()


def _summary(report: Report) -> list[tuple[str, str]]:
    before = report.unfused
    left: dict[str, list[str]] = {}
    for node, reason in zip(report.host_nodes, report.host_reasons, strict=True):
        left.setdefault(reason, []).append(node)
    return [
        ("inputs", shapes_in_words(report.input_shapes)),
        ("launches", f"{before.launches} unfused -> {report.launches}"),
        ("bytes", f"{in_bytes(before.dram_bytes)} -> {in_bytes(report.dram_bytes)}"),
        ("FLOPs", f"{in_flops(before.flops)} -> {in_flops(report.flops)}"),
        ("modelled time", f"{in_seconds(before.modelled_seconds)} -> {in_seconds(report.modelled_seconds)}"),
        ("pool", f"{in_bytes(report.pool_bytes)}, at most {in_bytes(report.peak_live_bytes)} of it live"),
        ("partitions", f"{report.partitions}, with {report.transfers} transfers to or from nodes on the host"),
        ("host nodes", ", ".join(first_few(report.host_nodes)) or "none"),
        *(("on the host", f"{', '.join(first_few(nodes))}: {reason}") for reason, nodes in left.items()),
        *(("not fused", f"{each.producer} -> {each.consumer}: {each.reason}") for each in report.refusals or ()),
        *(("note", note) for note in report.notes),
    ]
