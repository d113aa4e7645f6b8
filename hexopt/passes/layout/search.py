"""The cheapest layouts for a whole graph, by dynamic programming over its nodes in order.

A state is the layouts in which each value that is still to be read exists. Few values are live at once in a network, so
the search is exact, unless it has to drop the dearest states to stay within its width.
"""

import heapq
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

V = TypeVar("V", bound=Hashable)

Choice: TypeAlias = tuple[bool, ...]  # whether each of a node's operands, and then each result, is channels-last
_State: TypeAlias = frozenset[tuple[V, bool]]
_Path: TypeAlias = "tuple[_Path, Choice] | None"

_WIDTH = 256


@dataclass(frozen=True)
class Site(Generic[V]):
    """A node, with the values whose layouts are open and the cost of each choice that it has."""

    operands: Sequence[V]
    results: Sequence[V]
    costs: Mapping[Choice, float]


def cheapest(sites: Sequence[Site[V]], conversions: Mapping[V, float]) -> list[Choice]:
    """A choice for each site. An operand that no site makes starts as it is.

    `conversions` gives the cost of a copy of each operand in the other layout, which then serves all later readers.
    """
    last_read = {value: number for number, site in enumerate(sites) for value in site.operands}
    known = {value for site in sites for value in site.results}
    states: dict[_State[V], tuple[float, _Path]] = {frozenset(): (0, None)}
    for number, site in enumerate(sites):
        given = {(value, False) for value in site.operands if value not in known}
        known.update(site.operands)
        following: dict[_State[V], tuple[float, _Path]] = {}
        for state, (spent, path) in states.items():
            present = state | given
            for choice, cost in site.costs.items():
                wanted = list(zip((*site.operands, *site.results), choice, strict=True))
                missing = (each for each in wanted[: len(site.operands)] if each not in present)
                total = spent + cost + sum(conversions[value] for value, _ in missing)
                live = frozenset(each for each in present.union(wanted) if last_read.get(each[0], 0) > number)
                if live not in following or total < following[live][0]:
                    following[live] = total, (path, choice)
        states = dict(heapq.nsmallest(_WIDTH, following.items(), key=lambda item: item[1][0]))
    choices, (_, path) = [], states[frozenset()]
    while path is not None:
        path, choice = path
        choices.append(choice)
    return choices[::-1]
