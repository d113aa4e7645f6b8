"""Each launch's own counters, and its traffic in global memory buffer by buffer."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass, fields

from hexopt.sim.library import Counters, call

SECTOR_BYTES = 32


@dataclass(frozen=True)
class Traffic:
    """Loads or stores. Sums of them count what several buffers or launches touch once for each."""

    # In the order of `struct Traffic` in native/recording.h.
    sectors: int = 0  # summed over the accesses of warps, before any cache
    used_bytes: int = 0  # the bytes in those sectors that some lane asked for
    narrow_bytes: int = 0  # those of `used_bytes` for which a lane moved less than 128 bits
    distinct_sectors: int = 0
    distinct_bytes: int = 0

    @property
    def utilization(self) -> float:
        """The share of the accesses' sectors that they use; 1 if there are none."""
        return self.used_bytes / (self.sectors * SECTOR_BYTES) if self.sectors else 1.0

    @property
    def dram_bytes(self) -> int:
        """What would move between DRAM and a cache that starts empty and never fills."""
        return self.distinct_sectors * SECTOR_BYTES

    def __add__(self, other: Traffic) -> Traffic:
        return Traffic(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Launch:
    kernel: str
    counters: Counters
    # By the position of the parameter that points at the buffer.
    loads: dict[int, Traffic]
    stores: dict[int, Traffic]

    @property
    def traffic(self) -> Traffic:
        return sum((*self.loads.values(), *self.stores.values()), Traffic())


class _Buffer(ctypes.Structure):
    _fields_ = (
        ("parameter", ctypes.c_uint64),
        ("loads", ctypes.c_uint64 * len(fields(Traffic))),
        ("stores", ctypes.c_uint64 * len(fields(Traffic))),
    )


class _Record(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_char_p),
        ("counters", ctypes.c_uint64 * len(fields(Counters))),
        ("buffer_count", ctypes.c_size_t),
        ("buffers", ctypes.POINTER(_Buffer)),
    )


@contextmanager
def recording() -> Iterator[list[Launch]]:
    """Gives a list which, once the block has ended, holds the launches that any thread completed within it."""
    launches: list[Launch] = []
    call("hexopt_sim_start_recording")
    try:
        yield launches
        while (launch := _recorded(len(launches))) is not None:
            launches.append(launch)
    finally:
        call("hexopt_sim_stop_recording")


def _recorded(index: int) -> Launch | None:
    call("hexopt_sim_recorded", ctypes.c_size_t(index), ctypes.byref(record := _Record()))
    if record.kernel is None:
        return None
    buffers = record.buffers[: record.buffer_count]
    loads = {buffer.parameter: Traffic(*buffer.loads) for buffer in buffers if any(buffer.loads)}
    stores = {buffer.parameter: Traffic(*buffer.stores) for buffer in buffers if any(buffer.stores)}
    return Launch(record.kernel.decode(), Counters(*record.counters), loads, stores)
