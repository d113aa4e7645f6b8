"""A schedule is the work of a launch: which buffers it fills, with how many threads, at what cost, and by what code."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from onnx_ir import DataType

from hexopt.expr.anchors import Anchor, Family, anchors
from hexopt.expr.facts import Facts
from hexopt.expr.index import Index
from hexopt.expr.scalar import Buffer, Scalar
from hexopt.expr.size import Size
from hexopt.kernels.gpu import Gpu
from hexopt.kernels.writing.writer import Writer
from hexopt.ops import Tensor
from hexopt.ops.results import Result, Template, any_index


@dataclass(frozen=True)
class Target:
    facts: Facts
    gpu: Gpu
    precision: str
    is_first: bool = False  # whether no launch comes before these in their program


@dataclass(frozen=True, eq=False)
class Store:
    """A buffer to fill, and the tensor, never empty, to fill it with."""

    buffer: Result
    tensor: Tensor

    @functools.cached_property
    def index(self) -> Index:
        return any_index(self.tensor.shape)

    @property
    def innermost(self) -> Size:
        """The variable in `index` that steps through the buffer one by one."""
        return next((position for position in reversed(self.index) if position != 0), 0)

    @functools.cached_property
    def sample(self) -> Scalar:
        return self.tensor.at(self.index)

    @functools.cached_property
    def anchors(self) -> list[Anchor]:
        """The outermost ones in `sample`."""
        return anchors(self.sample)


@dataclass(frozen=True)
class Work:
    """What a launch does. The cost model derives bytes and time from it, and scheduling the results that it needs.

    `evaluations` lists each expression that the code evaluates, over loop variables, and how often in the whole grid.
    An anchor in one counts as a plain loop, unless the schedule computes its family in a way of its own and so names it
    in `given`. The terms or operands of such a family are then among the evaluations, and the rest in the flops.
    """

    evaluations: Sequence[tuple[Scalar, Size]]
    given: Collection[Family] = ()
    flops: Size = 0
    tensor_flops: Size = 0
    tensor_type: DataType = DataType.FLOAT
    written: Size | None = None  # bytes, if not all of each output
    exchanged: Size = 0  # bytes that blocks write for other blocks to read
    registers: int = 0  # that each thread holds data in at once
    wasted: Size = 0  # bytes that nobody asked for, in the sectors that the accesses of warps touch
    moves: Size = 0  # instructions that move single elements where a wide access would do
    copied: Collection[Scalar] = ()  # the loads that have one address for a whole chunk


class Schedule(ABC):
    name: str
    headers: Sequence[str] = ()  # the files in `cuda/` that the code needs
    outputs: Sequence[Result]
    scratch: Sequence[Buffer] = ()  # what else it writes, for its own use
    blocks: Size
    threads: int
    shared_bytes: int = 0  # dynamic ones
    is_solitary = False  # whether it must have a launch to itself

    @abstractmethod
    def work(self) -> Work: ...

    @functools.cached_property
    def known_work(self) -> Work:
        return self.work()

    @abstractmethod
    def write(self, writer: Writer) -> None:
        """The kernel's body. It takes its block's number from the variable `block`, since it may share its grid."""


@functools.singledispatch
def schedule_template(template: Template, result: Result, target: Target) -> list[Schedule]:
    """The launches, in order, that fill the result of a template. Each kind of template registers its own."""
    raise AssertionError(f"no schedule for {type(template).__name__}")
