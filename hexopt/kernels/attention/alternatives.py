"""The other tilings that fit, and those with wgmma, as candidates for a real GPU to judge."""

from collections.abc import Iterator

from hexopt.expr.scalar import HALVES
from hexopt.kernels.attention.flash import Whole
from hexopt.kernels.attention.tiling import TILINGS, WARPGROUP_TILINGS, fitting, in_strips
from hexopt.kernels.schedule import Schedule, Target

NAMES = tuple(dict.fromkeys(tiling.name for tiling in (*TILINGS, *WARPGROUP_TILINGS)))


def offers(usual: Schedule, target: Target) -> Iterator[Schedule]:
    if not isinstance(usual, Whole):
        return
    attention, named = usual.attention, {usual.name}
    has_wgmma = target.gpu.has_wgmma and attention.mix.dtype in HALVES
    for tiling in fitting((*TILINGS, *WARPGROUP_TILINGS) if has_wgmma else TILINGS, attention, target):
        if tiling.name not in named:
            named.add(tiling.name)
            yield Whole(attention, in_strips(tiling, attention, target), usual.placed, target.facts)
