"""Find the rule or the kernel that makes a result wrong, and write a small model that shows it."""

from __future__ import annotations

import argparse
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from hexopt.base.errors import UsageError
from hexopt.base.progress import showing_progress
from hexopt.base.wording import first_few, operators_in_words, printable
from hexopt.cli.arguments import add_device, add_repeatable, add_request, pipeline_in, request_in
from hexopt.cli.output import Status, print_summary

if TYPE_CHECKING:
    from hexopt.bisection import Culprit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", help="the original model, or with --device an optimized one")
    parser.add_argument(
        "destination",
        metavar="OUT",
        nargs="?",
        default="bisected.onnx",
        help="where the small model goes, with its inputs beside it as .npz (default: %(default)s)",
    )
    add_device(parser, "where the result runs")
    add_repeatable(parser, "--inputs", "inputs on which the result is wrong (default: draw inputs)")
    add_request(parser)


def run(arguments: argparse.Namespace) -> Status:
    from hexopt.bisection import bisect
    from hexopt.graph.edit import count_nodes
    from hexopt.graph.save import check_destination, is_among, save_together
    from hexopt.verifier.inputs import as_npz

    model_file = Path(arguments.destination)
    inputs_file = model_file.parent / f"{model_file.stem}.npz"
    given = [Path(path) for path in (arguments.source, *arguments.inputs)]
    check_destination(model_file)
    if is_among(model_file, inputs_file, *given) or is_among(inputs_file, *given):
        raise UsageError(f"writing {model_file} and {inputs_file} would replace an input; choose another OUT")
    with showing_progress():
        culprit = bisect(arguments.source, device=arguments.device, inputs=arguments.inputs, **request_in(arguments))
    if culprit is None:
        agrees = f"The result agrees with {arguments.source} on {arguments.device}, so there is nothing to bisect"
        print(json.dumps({"ok": True}) if arguments.json else printable(agrees))
        return Status.DONE

    save_together({inputs_file: as_npz(culprit.example.feed), model_file: culprit.example.model})
    command = _command(culprit, arguments, model_file, inputs_file)
    if arguments.json:
        found = {name: value for name, value in vars(culprit).items() if name != "example"}
        print(
            json.dumps({"ok": False, **found, "model": str(model_file), "inputs": str(inputs_file), "command": command})
        )
        return Status.DIFFERENT
    rows = [
        ("nodes", ", ".join(first_few(culprit.nodes))),
        ("operators", operators_in_words(culprit.operators)),
        ("difference", culprit.difference),
        ("wrote", f"{model_file} (nodes: {count_nodes(culprit.example.model)}) and {inputs_file}"),
        ("to see it", command),
    ]
    print_summary(_headline(culprit, arguments.device), [(label, text) for label, text in rows if text])
    return Status.DIFFERENT


def _headline(culprit: Culprit, device: str) -> str:
    if culprit.step is not None:
        return f"The result goes wrong at change {culprit.application} of {culprit.step}"
    if len(culprit.nodes) == 1:
        return f"The kernel of one node is wrong on {device}"
    return f"No kernel is wrong by itself on {device}, but together they are"


def _command(culprit: Culprit, arguments: argparse.Namespace, model: Path, inputs: Path) -> str:
    if culprit.step is None:
        return shlex.join(
            map(str, ["hexopt", "verify", model, model, "--device", arguments.device, "--inputs", inputs])
        )
    words = ["hexopt", "optimize", model, model.with_stem(f"{model.stem}.wrong"), "--verify", "--inputs", inputs]
    for name, value in ({"target": arguments.target, "gpu": arguments.gpu} | pipeline_in(arguments)).items():
        for each in value if isinstance(value, list) else [] if value is None else [value]:
            words += [f"--{name.replace('_', '-')}", each]
    return shlex.join(map(str, words))
