"""Figures and lists, as people read them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

_LISTED = 5


def printable(text: str) -> str:
    """Escapes control characters, so that a name from a model cannot drive the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def first_few(items: Sequence[str]) -> list[str]:
    return [*items[:_LISTED], *([f"and {len(items) - _LISTED} more"] if len(items) > _LISTED else [])]


def shapes_in_words(shapes: Mapping[str, Sequence[int]]) -> str:
    inputs = [f"{name} {'×'.join(map(str, shape)) or 'scalar'}" for name, shape in shapes.items()]
    return ", ".join(first_few(inputs)) or "no inputs"


def operators_in_words(operators: Iterable[str]) -> str:
    return " ".join(name + (f"×{count}" if count > 1 else "") for name, count in Counter(operators).items())


def in_bytes(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} bytes"


def in_flops(count: int) -> str:
    for prefix, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {prefix}"
    return str(count)


def in_seconds(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"
