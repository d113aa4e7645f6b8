"""Schedules that the cost model never takes by itself. One is used only where it is asked for by name."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from hexopt.expr.facts import at_least
from hexopt.expr.size import Size
from hexopt.kernels.attention import alternatives as attention
from hexopt.kernels.products import alternatives, warpgroups
from hexopt.kernels.schedule import Schedule, Target

# Each is given the schedule that was chosen, and yields others that fill the same outputs.
_OFFERS: Sequence[Callable[[Schedule, Target], Iterator[Schedule]]] = (
    alternatives.offers,
    warpgroups.offers,
    attention.offers,
)
NAMES = (*alternatives.NAMES, *warpgroups.NAMES, *attention.NAMES)
# Preferring this turns every product and reduction into a plain loop: the reference that candidates are held to.
GENERIC = "generic"


def candidates(usual: Schedule, target: Target) -> dict[str, Schedule]:
    """By name. Asking may add guards, so a program that wants none of them does not ask."""
    return {each.name: each for offer in _OFFERS for each in offer(usual, target)}


def preferred(usual: Schedule, target: Target) -> Schedule:
    """The first of the GPU's preferred schedules that is a candidate here, or else the usual one."""
    offered = candidates(usual, target) if target.gpu.preferred else {}
    return next((offered[name] for name in target.gpu.preferred if name in offered), usual)


def tuned(target: Target, kernel: str, shapes: Sequence[Sequence[Size]]) -> Target:
    """The target of one fused node. Only a node that has winners gets guards on their ranges."""
    ranks, sizes = list(map(len, shapes)), list(chain(*shapes))
    for winner in target.gpu.winners:
        if (winner.kernel, winner.precision, list(map(len, winner.most))) == (kernel, target.precision, ranks):
            limits = [*map(at_least, sizes, chain(*winner.least)), *map(at_least, chain(*winner.most), sizes)]
            if target.facts.decide_all(limits):
                return replace(target, gpu=replace(target.gpu, preferred=winner.schedules))
    return target
