"""A generated kernel, with all that it takes to launch it."""

from dataclasses import dataclass
from typing import NamedTuple

from hexopt.expr.scalar import Buffer
from hexopt.expr.size import Size


class Axis(NamedTuple):
    extent: Size
    stride: Size  # in elements
    box: int  # the positions that one copy takes


@dataclass(frozen=True)
class TensorMap:
    """A view of a buffer of 16-bit elements, for the copy engine of sm_90. A box is swizzled as wide as its lines."""

    buffer: Buffer
    start: Size
    axes: tuple[Axis, ...]  # from the contiguous one outwards


@dataclass(frozen=True)
class Kernel:
    """It takes `outputs`, `inputs`, `sizes`, `maps` and, if it has `faults`, the fault word and its first code."""

    name: str
    source: str
    outputs: tuple[Buffer, ...]
    inputs: tuple[Buffer, ...]
    sizes: tuple[Size, ...]
    faults: tuple[str, ...]
    blocks: Size
    threads: int
    shared_bytes: int
    maps: tuple[TensorMap, ...] = ()  # of some of the inputs
