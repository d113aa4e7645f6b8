"""What a command gives back: lines on standard output, and an exit status."""

from collections.abc import Iterable, Sequence
from enum import IntEnum

from hexopt.base.wording import printable


class Status(IntEnum):
    DONE = 0
    DIFFERENT = 1
    BAD_INPUT = 2
    INTERRUPTED = 130  # as a shell reports SIGINT
    READER_GONE = 141  # and SIGPIPE


def print_summary(headline: str, rows: Iterable[tuple[str, str]]) -> None:
    rows = list(rows)
    width = max((len(label) for label, _ in rows), default=0)
    for line in (headline, *(f"  {label:{width}}  {text}" for label, text in rows)):
        print(printable(line))


def print_table(rows: Sequence[Sequence[str]], sides: str, indent: str = "") -> None:
    """`sides` aligns each column but the last."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, last in rows:
        aligned = (f"{cell:{side}{width}}" for cell, side, width in zip(cells, sides, widths, strict=False))
        print(printable(indent + "  ".join([*aligned, last])).rstrip())
