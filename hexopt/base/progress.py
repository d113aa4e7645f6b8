"""Progress: what hexopt is busy with, as log records, and as one line on a terminal."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import TextIO

_LOG = logging.getLogger("hexopt.progress")
_USUAL_COLUMNS = 80


def announce(activity: str) -> None:
    """Some lengthy work begins. The text must hold no name from a model."""
    _LOG.debug("%s", activity)


@contextlib.contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Shows one text at a time if standard error is a terminal, with no escape codes. The line is gone afterwards."""
    terminal = sys.stderr if sys.stderr and not sys.stderr.closed and sys.stderr.isatty() else None
    shown = 0

    def show(text: str) -> None:
        nonlocal shown
        if terminal and (text or shown):
            text = text[: _columns_of(terminal) - 1]
            print(f"\r{text:{shown}}\r", end="", file=terminal, flush=True)
            shown = len(text)

    try:
        yield show
    finally:
        show("")


def _columns_of(terminal: TextIO) -> int:
    try:
        return os.get_terminal_size(terminal.fileno()).columns or _USUAL_COLUMNS
    except OSError:  # the console of an IDE may pose as a terminal, and have no file
        return _USUAL_COLUMNS


class _Display(logging.Handler):
    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self._show, self._start = show, time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self._show(f"hexopt: {time.monotonic() - self._start:.1f} s, {record.getMessage()}")


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """Meanwhile, what is announced goes to the status line."""
    with status_line() as show:
        level, display = _LOG.level, _Display(show)
        _LOG.setLevel(logging.DEBUG)
        _LOG.addHandler(display)
        _LOG.propagate = False  # the application has not asked for these records
        try:
            yield
        finally:
            _LOG.removeHandler(display)
            _LOG.setLevel(level)
            _LOG.propagate = True
