"""What a command gives back: lines on standard output, and an exit status."""

from collections.abc import Iterable
from enum import IntEnum


class Status(IntEnum):
    DONE = 0
    DIFFERENT = 1
    BAD_INPUT = 2
    INTERRUPTED = 130  # as a shell reports SIGINT


def print_summary(headline: str, rows: Iterable[tuple[str, str]]) -> None:
    rows = list(rows)
    width = max((len(label) for label, _ in rows), default=0)
    for line in (headline, *(f"  {label:{width}}  {text}" for label, text in rows)):
        print(printable(line))


def printable(text: str) -> str:
    """Escapes control characters, so that a name from a model cannot drive the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
