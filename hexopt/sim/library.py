"""Finds the simulator's library and calls the entry points that it has beyond the driver API."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, fields


class SimulatorError(RuntimeError):
    """The simulator is missing, or refused a call."""


@dataclass(frozen=True)
class Counters:
    """Running totals since the library was loaded. Subtract two readings to measure what lies between them."""

    # In the order of `struct Counters` in native/traffic.h.
    launches: int
    instructions: int
    global_load_sectors: int
    global_store_sectors: int
    shared_wavefronts: int
    bank_conflicts: int

    @property
    def global_sectors(self) -> int:
        return self.global_load_sectors + self.global_store_sectors

    def __sub__(self, earlier: Counters) -> Counters:
        return Counters(*(now - then for now, then in zip(astuple(self), astuple(earlier), strict=True)))


def library_path() -> str:
    """The shared library that stands in for `libcuda.so.1`."""
    spec = importlib.util.find_spec("hexopt.sim._simulator")
    if spec is None or spec.origin is None:
        raise SimulatorError(
            "hexopt was installed without its GPU simulator, which needs a C++17 compiler to build. "
            "Install one (g++, for example) and reinstall hexopt."
        )
    return spec.origin


def counters() -> Counters:
    totals = (ctypes.c_uint64 * len(fields(Counters)))()
    call("hexopt_sim_counters", totals)
    return Counters(*totals)


def allocated_bytes() -> int:
    """The device memory in use, including the variables of loaded modules."""
    total = ctypes.c_uint64()
    call("hexopt_sim_allocated_bytes", ctypes.byref(total))
    return total.value


@contextmanager
def memory_limit(n_bytes: int) -> Iterator[None]:
    """Makes `cuMemAlloc` fail where it would take `allocated_bytes()` past `n_bytes`."""
    limit = ctypes.c_uint64(n_bytes)
    call("hexopt_sim_swap_memory_limit", ctypes.byref(limit))
    try:
        yield
    finally:
        call("hexopt_sim_swap_memory_limit", ctypes.byref(limit))


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(library_path())


def call(name: str, *arguments: object) -> None:
    if status := _library()[name](*arguments):
        report = ctypes.c_char_p()
        _library().cuGetErrorString(status, ctypes.byref(report))
        raise SimulatorError((report.value or b"").decode())
