"""Intervals between a device's events: around a whole run, or around each launch.

They are in seconds. The simulator's clock instead advances by `SIMULATED_TICK` for each instruction of a warp.
"""

import ctypes
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from hexopt.ep import bridge
from hexopt.ep.device import Device, Simulator

SIMULATED_TICK = 1e-3  # so that the driver's milliseconds are whole numbers

_MOST_LAPS = 1 << 15
_BALLAST_BYTES = 256 << 20  # twice the largest L2 cache
_SIMULATED_BALLAST_BYTES = 4096  # it has no cache


class Lap(NamedTuple):
    kernel: str
    seconds: float


class _NativeLap(ctypes.Structure):
    _fields_ = (("kernel", ctypes.c_char * 124), ("milliseconds", ctypes.c_float))


class _NativeProfile(ctypes.Structure):
    _fields_ = (
        ("laps", ctypes.POINTER(_NativeLap)),
        ("capacity", ctypes.c_size_t),
        ("count", ctypes.c_size_t),
        ("ballast", ctypes.c_uint64),
        ("ballast_bytes", ctypes.c_size_t),
    )


class Stopwatch:
    def __init__(self, device: Device) -> None:
        self._library = bridge.library()
        self._handle = bridge.checked(self._library.hexopt_stopwatch_create(device.handle))
        weakref.finalize(self, self._library.hexopt_stopwatch_destroy, self._handle).atexit = False

    def __call__(self, run: Callable[[], object]) -> float:
        """`run` must wait for any work that it puts on a non-blocking stream, as a session's run does."""
        milliseconds = ctypes.c_float()
        bridge.checked(self._library.hexopt_stopwatch_start(self._handle))
        run()
        bridge.checked(self._library.hexopt_stopwatch_stop(self._handle, milliseconds))
        return milliseconds.value / 1e3


class Profiler:
    def __init__(self, device: Device, *, cold: bool = False) -> None:
        """With `cold`, each plan starts with nothing of its own in L2, and with NaN in all that it is to write."""
        self._native = _NativeProfile((_NativeLap * _MOST_LAPS)(), _MOST_LAPS)
        if cold:
            size = _SIMULATED_BALLAST_BYTES if isinstance(device, Simulator) else _BALLAST_BYTES
            self._ballast = device.upload(np.zeros(size, np.uint8))
            self._native.ballast, self._native.ballast_bytes = self._ballast.address, size

    @contextmanager
    def recording(self) -> Iterator[list[Lap]]:
        """Gives a list which, once the block has ended, holds the launches of this thread's runs within it."""
        native, laps = self._native, list[Lap]()
        native.count = 0
        try:
            bridge.library().hexopt_set_profile(ctypes.byref(native))
            yield laps
        finally:
            bridge.library().hexopt_set_profile(None)
        recorded = native.laps[: min(native.count, _MOST_LAPS)]
        laps += [Lap(lap.kernel.decode(), lap.milliseconds / 1e3) for lap in recorded]
