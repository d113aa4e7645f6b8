"""The text of a kernel while it is being written: nested blocks, and the names that each of them has defined."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field


@dataclass
class _Block:
    lines: list[str] = field(default_factory=list)
    names: dict[Hashable, str] = field(default_factory=dict)
    sealed: bool = False  # nothing is hoisted out of it


class Source:
    """An open block joins its parent only when it closes, so a line can still be put ahead of it: that is hoisting."""

    def __init__(self) -> None:
        self._open = [_Block()]
        self._numbers: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)

    @property
    def text(self) -> str:
        (outermost,) = self._open
        return "".join(f"  {line}\n" for line in outermost.lines)

    def line(self, text: str) -> None:
        self._open[-1].lines.append(text)

    def fresh(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers[stem])}"

    def define(self, c_type: str, stem: str, expression: str) -> str:
        name = self.fresh(stem)
        self.line(f"const {c_type} {name} = {expression};")
        return name

    def remember(self, key: Hashable, name: str) -> str:
        """Until the innermost block closes, `key` goes by `name`."""
        self._open[-1].names[key] = name
        return name

    def recall(self, key: Hashable) -> str | None:
        return next((block.names[key] for block in reversed(self._open) if key in block.names), None)

    @contextlib.contextmanager
    def block(self, header: str, *, unrolled: bool = False, sealed: bool = False, end: str = "}") -> Iterator[None]:
        self._open.append(inner := _Block(sealed=sealed))
        yield
        self._open.pop()
        pragma = ["#pragma unroll"] if unrolled else []
        self._open[-1].lines += [*pragma, f"{header} {{", *(f"  {line}" for line in inner.lines), end]

    @contextlib.contextmanager
    def hoisted(self, needs: Iterable[Hashable]) -> Iterator[None]:
        """Write in the outermost block that knows all of `needs`."""
        known = (max((n for n, block in enumerate(self._open) if key in block.names), default=0) for key in needs)
        depth = max([0, *known, *(n for n, block in enumerate(self._open) if block.sealed)]) + 1
        self._open, suspended = self._open[:depth], self._open[depth:]
        yield
        self._open += suspended
