"""The tilings that the model ranks behind its choice, as candidates for a real GPU to judge."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from hexopt.kernels.products.matmul import Matmul
from hexopt.kernels.products.tilings import DEEP_TILINGS, TILINGS, Tiling, ranked
from hexopt.kernels.schedule import Schedule, Target

_MOST_TILINGS = 6
_PIPELINES = {"_shorter": -1, "_longer": 1}  # by so many stages
_FEWEST_STAGES = 2

NAMES = tuple(
    "".join(parts)
    for parts in itertools.product(
        ("matmul_", "exact_matmul_", "int8_matmul_"),
        (tiling.name for tiling in (*TILINGS, *DEEP_TILINGS)),
        ("", *_PIPELINES),
        ("", "_split"),
        ("", "_normed"),
    )
)


def offers(usual: Schedule, target: Target) -> Iterator[Schedule]:
    if not isinstance(usual, Matmul):
        return
    for tiling in (*ranked(usual.product, target, usual.demands)[:_MOST_TILINGS], *_pipelines(usual)):
        if (other := type(usual)(usual.epilogue, target, tiling)).name != usual.name:
            yield other
    if usual.statistics:
        yield Matmul(usual.epilogue, target, usual.tiling, may_norm=False)


def _pipelines(usual: Matmul) -> Iterator[Tiling]:
    for suffix, more in _PIPELINES.items():
        tiling = replace(usual.tiling, stages=usual.tiling.stages + more, suffix=usual.tiling.suffix + suffix)
        if (
            tiling.stages >= _FEWEST_STAGES
            and tiling.shared_bytes(usual.product.dtype) <= usual.target.gpu.shared_bytes
        ):
            yield tiling
