"""Attention that never stores its scores. It has no node of its own, and is found in expressions."""

from collections.abc import Sequence

from hexopt.expr.anchors import Contraction, Family
from hexopt.kernels.attention.flash import Whole
from hexopt.kernels.attention.pattern import Attention, recognize
from hexopt.kernels.attention.splitting import count_splits, merged
from hexopt.kernels.attention.tiling import choose_tiling, in_strips
from hexopt.kernels.memory.placing import placements
from hexopt.kernels.schedule import Schedule, Store, Target


def find(lead: Store, others: Sequence[Store], target: Target) -> Schedule | Family | None:
    """For stores that each use every element of one attention once. A family is one to keep in memory first."""
    if not isinstance(mix := lead.anchors[0].family, Contraction):
        return None
    attention = recognize(mix, target)
    if not isinstance(attention, Attention):
        return attention
    placed = placements((lead, *others), mix)
    if lead not in placed or not (tiling := choose_tiling(attention, target)):
        return None
    if (splits := count_splits(attention, tiling, target)) != 1:
        return merged(attention, tiling, splits, placed, target.facts)
    return Whole(attention, in_strips(tiling, attention, target), placed, target.facts)
