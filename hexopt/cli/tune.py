"""Time each kernel's candidate schedules on the GPU, and store the winners for later sessions."""

from __future__ import annotations

import argparse
import dataclasses
import json
from typing import TYPE_CHECKING

from hexopt.base.progress import showing_progress
from hexopt.base.wording import in_seconds, operators_in_words, shapes_in_words
from hexopt.cli.arguments import add_repeatable, add_workload, workload_in
from hexopt.cli.output import Status, print_summary, print_table

if TYPE_CHECKING:
    from hexopt.measuring.sampling import Amount
    from hexopt.measuring.tuning import Tuning


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_workload(parser)
    parser.add_argument(
        "--device", default="cuda", help="cuda (the default), or sim, which ranks by instructions and only for itself"
    )
    add_repeatable(parser, "--candidates", "try only the schedules whose names match; * matches anything")
    parser.add_argument("--seconds", type=float, metavar="S", help="begin no further node after this long")


def run(arguments: argparse.Namespace) -> Status:
    from hexopt.measuring.tuning import tune

    keywords = {name: getattr(arguments, name) for name in ("device", "candidates", "seconds")}
    with showing_progress():
        found = tune(arguments.model, **keywords, **workload_in(arguments))
    if arguments.json:
        print(json.dumps(dataclasses.asdict(found)))
    else:
        _print_nodes(found)
        print_summary(f"{arguments.model} on {found.card}", _summary(found))
    return Status.DONE if found.ok else Status.DIFFERENT


def _print_nodes(found: Tuning) -> None:
    if not found.nodes:
        return
    rows = [("nodes", "usual", "", "winner", "", "tried", "first node: operators")]
    for each in found.nodes:
        usual = each.usual.schedule, _in_words(each.usual)
        winner = (each.winner.schedule, _in_words(each.winner)) if each.winner else ("the same", "")
        what = f"{each.node}: {operators_in_words(each.operators)}"
        rows.append((str(each.count), *usual, *winner, str(len(each.candidates)), what))
    print_table(rows, "><><>>")
    print()


def _summary(found: Tuning) -> list[tuple[str, str]]:
    rows = [("inputs", shapes_in_words(found.input_shapes))]
    if found.untuned and found.tuned:
        rows.append(("a whole run", f"{_in_words(found.untuned)} -> {_in_words(found.tuned)}"))
    rows.append(("stored in", found.stored_in or "nothing was stored"))
    for node in found.nodes:
        rejected = (each for each in (node.usual, *node.candidates) if each.rejection)
        rows += [("rejected", f"{each.schedule} for {node.node}: {each.rejection}") for each in rejected]
    return rows + [("note", note) for note in found.notes]


def _in_words(amount: Amount) -> str:
    return f"{amount.instructions:,} instructions" if amount.seconds is None else in_seconds(amount.seconds)
