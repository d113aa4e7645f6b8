"""How often a thing is run to time it, and what is made of the intervals."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from hexopt.ep.device import Device, Simulator
from hexopt.ep.timing import SIMULATED_TICK

T = TypeVar("T")

Clock = Callable[[Callable[[], object]], float]


@dataclass(frozen=True)
class Budget:
    """Between `least` and `most` runs, as many as start within the time."""

    least: int
    most: int
    seconds: float = 0

    def collect(self, run: Callable[[], T]) -> list[T]:
        found, end = list[T](), time.perf_counter() + self.seconds
        while len(found) < self.least or (len(found) < self.most and time.perf_counter() < end):
            found.append(run())
        return found


WARM_UP = Budget(3, 1000, 0.2)  # long enough for a GPU to raise its clock
ONCE = Budget(1, 1)  # the simulator's counts never vary


@dataclass(frozen=True)
class Amount:
    """A median. The simulator's clock counts the instructions of warps, so its readings never go by another name."""

    seconds: float | None = None
    instructions: int | None = None

    @classmethod
    def of(cls, reading: float, device: Device | None) -> "Amount":
        return cls(instructions=round(reading / SIMULATED_TICK)) if isinstance(device, Simulator) else cls(reading)


def host_clock(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def p99(samples: Sequence[float]) -> float:
    """By nearest rank, so of fewer than 100 it is the largest."""
    return sorted(samples)[math.ceil(len(samples) * 99 / 100) - 1]
