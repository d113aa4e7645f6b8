"""Schedules that the cost model never takes by itself. One is used only where it is asked for by name."""

from collections.abc import Callable, Iterator, Sequence

from hexopt.kernels import warpgroups
from hexopt.kernels.schedule import Schedule, Target

# Each is given the schedule that was chosen, and yields others that fill the same outputs.
_OFFERS: Sequence[Callable[[Schedule, Target], Iterator[Schedule]]] = (warpgroups.offers,)
NAMES = warpgroups.NAMES


def candidates(usual: Schedule, target: Target) -> dict[str, Schedule]:
    """By name. Asking may add guards, so a program that wants none of them does not ask."""
    return {each.name: each for offer in _OFFERS for each in offer(usual, target)}


def preferred(usual: Schedule, target: Target) -> Schedule:
    """The first of the GPU's preferred schedules that is a candidate here, or else the usual one."""
    offered = candidates(usual, target) if target.gpu.preferred else {}
    return next((offered[name] for name in target.gpu.preferred if name in offered), usual)
