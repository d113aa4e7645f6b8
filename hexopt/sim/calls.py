"""Watches the calls to the simulator's driver API, or makes one of them fail."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from hexopt.sim.library import call


@contextmanager
def driver_calls() -> Iterator[list[str]]:
    """Gives a list which, once the block has ended, names the calls that any thread made within it.

    The name of a copy ends in " (pageable)" if its host memory was not pinned.
    """
    names: list[str] = []
    call("hexopt_sim_start_trace")
    try:
        yield names
    finally:
        call("hexopt_sim_stop_trace", ctypes.byref(text := ctypes.c_char_p()))
        names += (text.value or b"").decode().splitlines()[1:]


@contextmanager
def failing_call(index: int = 0, *, name: str = "", out_of_memory: bool = False) -> Iterator[None]:
    """Makes one call within the block fail, counting from 0 all calls or those of one name.

    A call that gives something back does that first.
    """
    call("hexopt_sim_inject", ctypes.c_uint64(index + 1), name.encode(), ctypes.c_bool(out_of_memory))
    try:
        yield
    finally:
        call("hexopt_sim_inject", ctypes.c_uint64(0), b"", ctypes.c_bool(False))


def live_objects() -> int:
    """How many streams, events, graphs and pinned allocations there are."""
    call("hexopt_sim_live_objects", ctypes.byref(count := ctypes.c_uint64()))
    return count.value
