"""Write an optimized copy of a model."""

import argparse
import json
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

from hexopt.base.errors import UsageError
from hexopt.base.options import GPUS, PRECISIONS, TARGETS, Options
from hexopt.cli.output import Status, print_summary

T = TypeVar("T")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", help="the model to read")
    parser.add_argument("destination", metavar="OUT", help="the file to write; it may be IN")
    parser.add_argument(
        "--target",
        choices=TARGETS,
        default=Options.target,
        help="cuda fuses nodes for hexopt's provider; onnx keeps to standard operators (default: %(default)s)",
    )
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        default=Options.precision,
        help="how the GPU multiplies float32 matrices; fp32 is strict (default: %(default)s)",
    )
    parser.add_argument("--opset", type=int, metavar="N", help="raise the model to this opset")
    for flag, parse, metavar, purpose in (
        ("--dim", _dimension, "NAME=N", "fix a dynamic dimension"),
        ("--input-shape", _shape, "NAME=1,128", "fix the shape of an input"),
        ("--rules", str, "FILE", "also apply the rules in this Python file"),
        ("--skip", str, "NAME", "leave out a pass or a rule that `hexopt passes` lists"),
    ):
        parser.add_argument(
            flag, type=parse, action="append", default=[], metavar=metavar, help=f"{purpose}; repeatable"
        )
    parser.add_argument("--explain", metavar="RULE", help="say where a rule nearly matched, and what stopped it")
    parser.add_argument("--gpu", metavar="NAME", help=f"turn on the rules for this GPU: sm_NN, {', '.join(GPUS)}")


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")  # a name may hold anything
    if not name or not re.fullmatch(r"(\s*\d+\s*(,\s*\d+\s*)*)?", sizes, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name, then =, then whole numbers with commas between")
    return name, tuple(map(int, sizes.split(","))) if sizes else ()


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not re.fullmatch(r"\s*\d+\s*", size, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name, then =, then a whole number")
    return name, int(size)


def _once_each(flag: str, pairs: Sequence[tuple[str, T]]) -> dict[str, T]:
    given: dict[str, T] = {}
    for name, value in pairs:
        if given.setdefault(name, value) != value:
            raise UsageError(f"{flag} gives {name!r} as both {given[name]} and {value}")
    return given


def run(arguments: argparse.Namespace) -> Status:
    from hexopt.optimizer import optimize

    source, destination = arguments.source, arguments.destination
    start = time.perf_counter()
    result = optimize(
        source,
        destination,
        dim=_once_each("--dim", arguments.dim),
        input_shape=_once_each("--input-shape", arguments.input_shape),
        **{
            name: getattr(arguments, name)
            for name in ("target", "precision", "opset", "rules", "skip", "explain", "gpu")
        },
    )
    seconds = time.perf_counter() - start

    if arguments.json:
        reported = {name: value for name, value in vars(result).items() if name != "model"}
        print(json.dumps(reported | {"seconds": seconds}))
        return Status.DONE
    rows = [
        ("nodes", f"{result.nodes_before} -> {result.nodes_after}"),
        ("fused", _by_count(result.fused)),
        ("not fused", _by_count(result.unfused)),
        ("opset", str(result.opset)),
        ("size", f"{_size(result.bytes_before or 0)} -> {_size(result.bytes_after or 0)}"),
        *(("explain", line) for line in result.explanation),
        *(("note", note) for note in result.notes),
    ]
    print_summary(f"Wrote {destination} in {seconds:.1f} s", [(label, text) for label, text in rows if text])
    return Status.DONE


def _by_count(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(counts).most_common())


def _size(n_bytes: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if n_bytes >= scale:
            return f"{n_bytes / scale:.1f} {unit}"
    return f"{n_bytes} bytes"
