"""The options that several commands share."""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from hexopt.base.errors import UsageError

T = TypeVar("T")


def add_repeatable(parser: argparse._ActionsContainer, flag: str, purpose: str) -> None:
    parse, metavar = _REPEATABLE[flag]
    parser.add_argument(flag, type=parse, action="append", default=[], metavar=metavar, help=f"{purpose}; repeatable")


def add_device(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--device", default="cpu", help=f"{purpose}: cpu (the default), cuda, or sim, the simulated GPU"
    )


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
    "--dim": (_dimension, "NAME=N"),
    "--input-shape": (_shape, "NAME=1,128"),
    "--inputs": (str, "FEED.npz"),
    "--keep-fp32": (str, "PATTERN"),
    "--rules": (str, "FILE"),
    "--skip": (str, "NAME"),
}
