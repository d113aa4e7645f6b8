"""A plan: a program with every size filled in. It is all that the C bridge needs to replay one run."""

from dataclasses import dataclass
from enum import IntEnum


class Space(IntEnum):
    """What the number in an `Argument` means. The bridge fills in the addresses on every run."""

    IMMEDIATE = 0  # the value itself: a size, or the address of an uploaded weight
    INPUT = 1  # the position of an input
    OUTPUT = 2  # the position of an output
    POOL = 3  # a byte offset into the run's scratch memory
    FAULT = 4  # unused: the argument is the address of the run's fault word


@dataclass(frozen=True)
class Argument:
    """One kernel parameter of at most 8 bytes. Every address is a multiple of 16."""

    space: Space
    value: int


@dataclass(frozen=True)
class Launch:
    name: str
    function: int  # a CUfunction
    blocks: int  # grids and blocks are one-dimensional, and never empty
    threads: int
    shared_bytes: int
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Plan:
    output_shapes: tuple[tuple[int, ...], ...]
    pool_bytes: int
    launches: tuple[Launch, ...]
    # The fault word is a uint32 that starts at 0. A kernel that meets bad data, such as an index out of range,
    # raises it to n, and the run then fails with faults[n - 1]. With no faults there is nothing to read back.
    faults: tuple[str, ...] = ()
