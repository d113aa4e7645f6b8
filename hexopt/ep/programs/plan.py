"""A variant: a compiled program as plain data. The bridge fills in its sizes to make a plan for each new shape."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from hexopt.ep.programs.shape_program import Operand, ShapeProgram


class Space(IntEnum):
    """What the number in an `Argument` means."""

    IMMEDIATE = 0  # the value itself
    INPUT = 1  # the position of an input
    OUTPUT = 2  # the position of an output
    POOL = 3  # the position of a temporary; in a plan, its byte offset into the run's scratch memory
    FAULT = 4  # unused: the argument is the address of the run's fault word
    # The rank of a tensor map. It makes one parameter of the arguments that follow: its buffer, its start, and each
    # axis's extent, stride and box.
    TENSOR_MAP = 5
    # In a plan these two have become immediate.
    SIZE = 8  # a register of the shape program
    WEIGHT = 9  # the position of a constant


@dataclass(frozen=True)
class Argument:
    """One kernel parameter of at most 8 bytes. Every address is a multiple of 16."""

    space: Space
    value: int


@dataclass(frozen=True)
class Launch:
    name: str
    kernel: int  # a position in the variant's `kernels`
    blocks: Operand  # grids and blocks are one-dimensional, and never empty
    threads: int
    shared_bytes: int
    arguments: tuple[Argument, ...]
    is_dependent: bool = False  # it may start before the launch before it ends, and waits for that by itself


class Code(NamedTuple):
    source: str
    name: str
    shared_bytes: int


@dataclass(frozen=True)
class Temporary:
    """A buffer in the pool."""

    name: str
    length: Operand
    bits: int  # for each unit of `length`, which is a fixed number of elements
    first: int  # the launch that writes it
    last: int  # the last launch that reads it, or any view of it


@dataclass(frozen=True)
class Variant:
    shapes: ShapeProgram
    output_shapes: tuple[tuple[Operand, ...], ...]
    temporaries: tuple[Temporary, ...]  # in the order of their first launches
    kernels: tuple[Code, ...]
    launches: tuple[Launch, ...]
    # The fault word is a uint32 that starts at 0. A kernel that meets bad data, such as an index out of range,
    # raises it to n, and the run then fails with faults[n - 1]. With no faults there is nothing to read back.
    faults: tuple[str, ...] = ()
