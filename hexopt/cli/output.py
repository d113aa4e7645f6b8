"""What a command gives back: lines on standard output, and an exit status."""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum

_LISTED = 5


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


def first_few(items: Sequence[str]) -> list[str]:
    return [*items[:_LISTED], *([f"and {len(items) - _LISTED} more"] if len(items) > _LISTED else [])]


def shapes_in_words(shapes: Mapping[str, Sequence[int]]) -> str:
    inputs = [f"{name} {'×'.join(map(str, shape)) or 'scalar'}" for name, shape in shapes.items()]
    return ", ".join(first_few(inputs)) or "no inputs"


def in_bytes(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} bytes"


def printable(text: str) -> str:
    """Escapes control characters, so that a name from a model cannot drive the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
