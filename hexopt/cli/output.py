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


def print_table(rows: Sequence[Sequence[object]], sides: str, indent: str = "") -> None:
    """`sides` aligns the first columns, and any others are aligned left."""
    texts = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        cells = zip(row, sides.ljust(len(row), "<"), widths, strict=True)
        print(indent + "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())
