"""Write an optimized copy of a model."""

import argparse
import json
import time
from collections import Counter
from collections.abc import Mapping

from hexopt.base.options import GPUS, PRECISIONS, TARGETS, WEIGHTS, Options
from hexopt.cli.arguments import add_repeatable, sizes_in
from hexopt.cli.output import Status, in_bytes, print_summary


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
        help="tf32 rounds the operands of products on the GPU; fp32 is strict; fp16 and bf16 narrow weights and "
        "tensors; bf16-matmul only the operands of products (default: %(default)s)",
    )
    parser.add_argument(
        "--weights", choices=WEIGHTS, help="round the weights to integers of this type, which loses accuracy"
    )
    add_repeatable(parser, "--keep-fp32", "keep the nodes whose names match in strict float32; * matches anything")
    add_repeatable(parser, "--inputs", "the inputs of a typical run, to find the tensors that would overflow fp16")
    parser.add_argument("--opset", type=int, metavar="N", help="raise the model to this opset")
    add_repeatable(parser, "--dim", "fix a dynamic dimension")
    add_repeatable(parser, "--input-shape", "fix the shape of an input")
    add_repeatable(parser, "--rules", "also apply the rules in this Python file")
    add_repeatable(parser, "--skip", "leave out a pass or a rule that `hexopt passes` lists")
    parser.add_argument("--explain", metavar="RULE", help="say where a rule nearly matched, and what stopped it")
    parser.add_argument("--gpu", metavar="NAME", help=f"turn on the rules for this GPU: sm_NN, {', '.join(GPUS)}")


def run(arguments: argparse.Namespace) -> Status:
    from hexopt.optimizer import optimize

    source, destination = arguments.source, arguments.destination
    start = time.perf_counter()
    result = optimize(
        source,
        destination,
        **sizes_in(arguments),
        weights=arguments.weights,
        **{
            name: getattr(arguments, name)
            for name in ("target", "precision", "opset", "rules", "skip", "explain", "gpu", "keep_fp32", "inputs")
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
        ("size", f"{in_bytes(result.bytes_before or 0)} -> {in_bytes(result.bytes_after or 0)}"),
        *(("explain", line) for line in result.explanation),
        *(("note", note) for note in result.notes),
    ]
    print_summary(f"Wrote {destination} in {seconds:.1f} s", [(label, text) for label, text in rows if text])
    return Status.DONE


def _by_count(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(counts).most_common())
