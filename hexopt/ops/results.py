"""Tensors that go through memory: a node's outputs, and what a lowering or a schedule chooses to keep on the way."""

from collections.abc import Iterator
from dataclasses import dataclass

from hexopt.expr.anchors import anchors
from hexopt.expr.index import Index, Shape, loop_index
from hexopt.expr.interning import remembered
from hexopt.expr.scalar import Buffer, Load, Scalar, walk
from hexopt.ops.tensor import Tensor


@dataclass(eq=False)
class Template:
    """What is no function of an index, such as a scan or a sort. `kernels/` has a schedule for each subclass."""

    operands: tuple[Tensor, ...]


@dataclass(eq=False)
class Result(Buffer):
    """A buffer, with what fills it. An expression that loads from it has that done first."""

    source: Tensor | Template


def result_of(tensor: Tensor) -> Result:
    return Result("result", tensor.dtype, tensor.length, tensor)


def kept(tensor: Tensor) -> Tensor:
    """The same elements, computed once by a kernel of their own."""
    return tensor if tensor.length == 0 else Tensor.stored(tensor.facts, result_of(tensor), tensor.shape)


def loop_free(tensor: Tensor) -> Tensor:
    """For an operand of a template: kept if it holds reductions or products, which need schedules of their own."""
    return kept(tensor) if tensor.length != 0 and anchors(sample(tensor)) else tensor


def sample(tensor: Tensor) -> Scalar:
    """The element at a loop variable for each axis, to look at and not to write. The tensor must not be empty."""
    return tensor.at(any_index(tensor.shape))


@remembered  # the same variables lead to the same index arithmetic, which is remembered
def any_index(shape: Shape) -> Index:
    return tuple(loop_index("i", extent) for extent in shape)


def storage_of(tensor: Tensor) -> Buffer | None:
    """The buffer that already holds a tensor, if it only reshapes one."""
    if not isinstance(sample(tensor), Load):
        return None
    (offset,) = any_index((tensor.length,))
    element = tensor.flat(offset)
    if not isinstance(element, Load) or element.offset != offset:
        return None
    return element.buffer if (element.buffer.dtype, element.buffer.length) == (tensor.dtype, tensor.length) else None


def results_in(*elements: Scalar, loops: bool = True) -> Iterator[Result]:
    """What some expressions load that has to be computed first."""
    loads = (part for part in walk(*elements, loops=loops) if isinstance(part, Load))
    return (load.buffer for load in loads if isinstance(load.buffer, Result))
