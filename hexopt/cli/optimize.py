"""Write an optimized copy of a model."""

import argparse
import json
import time
from collections import Counter
from collections.abc import Mapping

from hexopt.base.options import PRECISIONS, TARGETS, Options
from hexopt.cli.output import Status, print_summary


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


def run(arguments: argparse.Namespace) -> Status:
    from hexopt.optimizer import optimize

    source, destination = arguments.source, arguments.destination
    bytes_before = _stored_bytes(source)
    start = time.perf_counter()
    result = optimize(
        source, destination, target=arguments.target, precision=arguments.precision, opset=arguments.opset
    )
    seconds = time.perf_counter() - start
    bytes_after = _stored_bytes(destination)

    if arguments.json:
        reported = ("nodes_before", "nodes_after", "fused", "unfused", "opset", "notes")
        measured = {"bytes_before": bytes_before, "bytes_after": bytes_after, "seconds": seconds}
        print(json.dumps({name: getattr(result, name) for name in reported} | measured))
        return Status.DONE
    rows = [
        ("nodes", f"{result.nodes_before} -> {result.nodes_after}"),
        ("fused", _by_count(result.fused)),
        ("not fused", _by_count(result.unfused)),
        ("opset", str(result.opset)),
        ("size", f"{_size(bytes_before)} -> {_size(bytes_after)}"),
        *(("note", note) for note in result.notes),
    ]
    print_summary(f"Wrote {destination} in {seconds:.1f} s", [(label, text) for label, text in rows if text])
    return Status.DONE


def _stored_bytes(path: str) -> int:
    """The size of a model's file and its external data."""
    from hexopt.graph.load import load
    from hexopt.graph.mapped import Origin

    return sum(file.stat().st_size for file in Origin.of(load(path)).files)


def _by_count(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(counts).most_common())


def _size(n_bytes: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if n_bytes >= scale:
            return f"{n_bytes / scale:.1f} {unit}"
    return f"{n_bytes} bytes"
