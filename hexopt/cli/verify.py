"""Check that two models give the same results."""

from __future__ import annotations

import argparse
import dataclasses
import json
from typing import TYPE_CHECKING

from hexopt.base.progress import showing_progress
from hexopt.base.wording import first_few
from hexopt.cli.arguments import add_device, add_repeatable
from hexopt.cli.output import Status, print_summary

if TYPE_CHECKING:
    from hexopt.verifier import Verification


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="the reference, run on ONNX Runtime's CPU provider")
    parser.add_argument("b", metavar="B", help="the model to check")
    add_device(parser, "where B runs")
    add_repeatable(parser, "--inputs", "an .npz or .npy file, or a folder of test data (default: draw inputs)")


def run(arguments: argparse.Namespace) -> Status:
    from hexopt.verifier import verify

    with showing_progress():
        found = verify(arguments.a, arguments.b, device=arguments.device, inputs=arguments.inputs)
    if arguments.json:
        print(json.dumps(dataclasses.asdict(found)))
    else:
        print_summary(f"{arguments.b} {'agrees with' if found.ok else 'DIFFERS from'} {arguments.a}", rows_of(found))
    return Status.DONE if found.ok else Status.DIFFERENT


def rows_of(found: Verification) -> list[tuple[str, str]]:
    rows = [("device", found.device), ("runs", str(len(found.runs)))]
    if found.relative_error is not None:
        rows.append(("relative error", f"{found.relative_error:.1e} ({found.precision} bound: {found.bound:.1e})"))
    if found.sensitivity is not None:
        rows.append(("sensitivity", f"{found.sensitivity:.1e}, from rounding the first model's inputs and operands"))
    if found.launches is not None:
        rows.append(("launches", str(found.launches)))
    if found.host_nodes is not None:
        rows.append(("nodes on the CPU", ", ".join(first_few(found.host_nodes)) or "none"))
    rows += [("difference", difference) for difference in first_few(found.differences)]
    if first := found.first_divergence:
        rows.append(("first to differ", f"tensor {first.tensor!r}, from the {first.operator} node {first.node!r}"))
    return rows + [("note", note) for note in found.notes]
