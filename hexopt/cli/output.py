"""What a command gives back: lines on standard output, and an exit status."""

from collections.abc import Iterable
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
