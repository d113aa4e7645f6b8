"""The options that several commands share."""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from hexopt.base.errors import UsageError
from hexopt.base.options import GPUS, PRECISIONS, TARGETS, WEIGHTS, Options

T = TypeVar("T")


def add_repeatable(parser: argparse._ActionsContainer, flag: str, purpose: str) -> None:
    parse, metavar = _REPEATABLE[flag]
    parser.add_argument(flag, type=parse, action="append", default=[], metavar=metavar, help=f"{purpose}; repeatable")


def add_device(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--device", default="cpu", help=f"{purpose}: cpu (the default), cuda, or sim, the simulated GPU"
    )


def add_pipeline(parser: argparse._ActionsContainer) -> None:
    """The options that decide what becomes of a model, but for its target and its sizes."""
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        help="tf32 rounds the operands of products on the GPU; fp32 is strict; fp16 and bf16 narrow weights and "
        f"tensors; bf16-matmul only the operands of products (default: {Options.precision})",
    )
    parser.add_argument("--weights", choices=WEIGHTS, help="round the weights to integers, which loses accuracy")
    add_repeatable(parser, "--keep-fp32", "keep the nodes whose names match in strict float32; * matches anything")
    parser.add_argument("--opset", type=int, metavar="N", help="raise the model to this opset")
    add_repeatable(parser, "--rules", "also apply the rules in this Python file")
    add_repeatable(parser, "--skip", "leave out a pass or a rule that `hexopt passes` lists")


def add_request(parser: argparse.ArgumentParser) -> None:
    """All the options that decide what `optimize` writes."""
    parser.add_argument(
        "--target",
        choices=TARGETS,
        help=f"cuda fuses nodes for hexopt's provider; onnx keeps to standard operators (default: {Options.target})",
    )
    add_pipeline(parser)
    add_repeatable(parser, "--dim", "fix a dynamic dimension")
    add_repeatable(parser, "--input-shape", "fix the shape of an input")
    parser.add_argument("--gpu", metavar="NAME", help=f"the GPU to optimize for: sm_NN, {', '.join(GPUS)}")


def add_workload(parser: argparse.ArgumentParser) -> None:
    """A model, and the one run of it that is measured."""
    parser.add_argument("model", metavar="MODEL", help="an optimized model, or a plain one to optimize first")
    add_repeatable(parser, "--inputs", "the inputs of the run (default: draw inputs)")
    add_repeatable(parser, "--dim", "the size of a dynamic dimension in the run")
    add_repeatable(parser, "--input-shape", "the shape of an input in the run")
    add_pipeline(parser.add_argument_group("for a plain model, as for `hexopt optimize`"))


def workload_in(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"inputs": arguments.inputs, **sizes_in(arguments), **pipeline_in(arguments)}


def pipeline_in(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("precision", "weights", "keep_fp32", "opset", "rules", "skip")}


def request_in(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"target": arguments.target, "gpu": arguments.gpu, **pipeline_in(arguments), **sizes_in(arguments)}


def sizes_in(arguments: argparse.Namespace) -> dict[str, Any]:
    """`--dim` and `--input-shape`, as keywords."""
    return {
        "dim": _once_each("--dim", arguments.dim),
        "input_shape": _once_each("--input-shape", arguments.input_shape),
    }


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


_REPEATABLE: dict[str, tuple[Callable[[str], object], str]] = {
    "--candidates": (str, "PATTERN"),
    "--dim": (_dimension, "NAME=N"),
    "--input-shape": (_shape, "NAME=1,128"),
    "--dump-after": (str, "PASS"),
    "--inputs": (str, "FEED.npz"),
    "--keep-fp32": (str, "PATTERN"),
    "--provider": (str, "NAME"),
    "--rules": (str, "FILE"),
    "--skip": (str, "NAME"),
}
