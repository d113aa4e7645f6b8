"""Write an optimized copy of a model."""

from __future__ import annotations

import argparse
import dataclasses
import json
import time
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hexopt.base.errors import HexoptError, VerificationError
from hexopt.base.progress import announce, showing_progress
from hexopt.base.wording import first_few, in_bytes, printable, shapes_in_words
from hexopt.cli import verify
from hexopt.cli.arguments import add_device, add_repeatable, add_request, request_in
from hexopt.cli.output import Status, print_summary, print_table

if TYPE_CHECKING:
    from hexopt.optimizer import Result
    from hexopt.planner import Report

_OWN_OPTIONS = ("inputs", "verify", "device", "explain", "dump_after", "report")
_OPERATORS_SHOWN = 5  # of the model before, and of the model after


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", help="the model to read")
    parser.add_argument("destination", metavar="OUT", help="the file to write; it may be IN")
    add_request(parser)
    add_repeatable(parser, "--inputs", "the inputs of a typical run: to verify on, and to find what overflows fp16")
    parser.add_argument("--verify", action="store_true", help="write nothing unless the result agrees with IN")
    add_device(parser, "where --verify runs the result")
    parser.add_argument("--explain", metavar="RULE", help="say where a rule nearly matched, and what stopped it")
    add_repeatable(parser, "--dump-after", "also write the graph as this pass or rule leaves it, beside OUT")
    parser.add_argument(
        "--report", metavar="FILE.html", help="also write a page of the kernels, their costs and the pool"
    )


def run(arguments: argparse.Namespace) -> Status:
    start = time.perf_counter()
    try:
        with showing_progress():
            from hexopt.optimizer import optimize

            others = {name: getattr(arguments, name) for name in _OWN_OPTIONS}
            result = optimize(arguments.source, arguments.destination, **request_in(arguments), **others)
            planned = _plan(result, arguments)
    except VerificationError as error:
        if arguments.json:
            print(json.dumps({"verification": dataclasses.asdict(error.verification)}))
        else:
            cure = ("next", "`hexopt bisect` with the same options finds the cause")
            headline = f"Wrote nothing: the result DIFFERS from {arguments.source}"
            print_summary(headline, [*verify.rows_of(error.verification), cure])
        return Status.DIFFERENT
    seconds = time.perf_counter() - start

    if arguments.json:
        print(json.dumps(_as_json(result, planned) | {"seconds": seconds}))
    else:
        print(printable(f"Wrote {arguments.destination} in {seconds:.1f} s"))
        print_table(_table(result, planned), "<>>", indent="  ")
        print_summary("", [(label, text) for label, text in _remarks(result, planned) if text])
    return Status.DONE


def _plan(result: Result, arguments: argparse.Namespace) -> Report | None:
    """None if there are no kernels, or if their sizes cannot be told without inputs."""
    if not result.fused:
        return None
    from hexopt.planner import plan

    announce("counting launches")
    try:
        return plan(result.model, inputs=arguments.inputs, gpu=arguments.gpu)
    except HexoptError:
        return None


def _as_json(result: Result, planned: Report | None) -> dict[str, Any]:
    fields = {name: value for name, value in vars(result).items() if name != "model"}
    fields["verification"] = None if result.verification is None else dataclasses.asdict(result.verification)
    for name in ("launches", "dram_bytes"):
        fields[f"{name}_before"] = planned and getattr(planned.unfused, name)
        fields[f"{name}_after"] = planned and getattr(planned, name)
    return fields


def _table(result: Result, planned: Report | None) -> list[tuple[str, object, object]]:
    before, after = Counter(result.operators_before), Counter(result.operators_after)
    shown = dict.fromkeys(name for side in (before, after) for name, _ in side.most_common(_OPERATORS_SHOWN))
    rows: list[tuple[str, object, object]] = [("", "before", "after"), ("nodes", before.total(), after.total())]
    rows += [(f"  {name}", before.pop(name, 0), after.pop(name, 0)) for name in shown]
    rows += [("  others", before.total(), after.total())] if before or after else []
    rows.append(("file size", in_bytes(result.bytes_before or 0), in_bytes(result.bytes_after or 0)))
    if planned:
        rows.append(("launches", planned.unfused.launches, planned.launches))
        rows.append(("bytes moved", in_bytes(planned.unfused.dram_bytes), in_bytes(planned.dram_bytes)))
    return rows


def _remarks(result: Result, planned: Report | None) -> list[tuple[str, str]]:
    basis = (
        planned and f"launches and bytes are modelled, unfused and fused, at {shapes_in_words(planned.input_shapes)}"
    )
    found = result.verification
    error = "" if not found or found.relative_error is None else f", relative error {found.relative_error:.1e}"
    return [
        ("opset", str(result.opset)),
        ("rules fired", _by_count(result.fired)),
        ("on the host", _by_count(result.unfused)),
        ("verified", f"on {found.device}{error}" if found else ""),
        *(("dump", file) for file in result.dumps),
        *(("explain", line) for line in result.explanation),
        *(("note", note) for note in (basis or "", *result.notes, *(found.notes if found else ()))),
    ]


def _by_count(counts: Mapping[str, int]) -> str:
    return ", ".join(first_few([f"{count} {name}" for name, count in Counter(counts).most_common()]))
