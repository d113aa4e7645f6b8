"""When the neighbouring elements that one thread handles can move as a single wide access."""

import math
from collections import defaultdict
from collections.abc import Mapping

from onnx_ir import DataType

from hexopt.expr.facts import Facts, divisible
from hexopt.expr.interning import remembered
from hexopt.expr.scalar import Load, Scalar, walk
from hexopt.expr.size import (
    Atom,
    Call,
    Monomial,
    Size,
    Variable,
    is_nonnegative,
    maximum,
    polynomial,
    terms,
    upper_bound,
    variables,
)
from hexopt.kernels.gpu import WIDEST_ACCESS
from hexopt.ops import Tensor


def bytes_of(dtype: DataType) -> int:
    """Of an access to one element."""
    return math.ceil(dtype.itemsize)


@remembered
def strides(offset: Size) -> Mapping[Monomial, Size]:
    """`offset` as a sum of loop-dependent parts, each times a stride that the host can compute."""
    found: defaultdict[Monomial, Size] = defaultdict(int)
    for monomial, factor in terms(offset).items():
        varying = tuple(atom for atom in monomial if atom.variables)
        found[varying] += polynomial({tuple(atom for atom in monomial if not atom.variables): factor})
    return dict(found)


@remembered
def magnitude(size: Size) -> Size:
    """A bound, which the host can compute, on every partial sum and product of an index."""
    return sum(math.prod(map(_atom_magnitude, monomial), start=abs(factor)) for monomial, factor in terms(size).items())


def _atom_magnitude(atom: Atom) -> Size:
    if not atom.variables:
        return maximum(maximum(atom, -atom), 1)
    if is_nonnegative(atom) and (highest := upper_bound(atom)) is not None:
        return maximum(highest, 1)
    assert isinstance(atom, Call)
    return sum(map(magnitude, atom.operands))


def is_contiguous(offset: Size, along: Size) -> bool:
    """Whether one step of the variable `along` is one step in memory."""
    return along in variables(offset) and along not in variables(offset - along)


def vector_start(offset: Size, lane: Variable, facts: Facts) -> Size | None:
    """The offset of lane 0, if the lanes are contiguous and it is a multiple of their number."""
    if not is_contiguous(offset, lane):
        return None
    start = offset - lane
    return start if facts.decide_all(divisible(stride, lane.extent) for stride in strides(start).values()) else None


def widest_vector(output: Tensor, element: Scalar) -> int:
    """The number of lanes that makes a full-width access of the output, or of a wider float input."""
    loaded = [part.buffer.dtype for part in walk(element) if isinstance(part, Load) and part.variables]
    dtypes = [output.dtype, *(dtype for dtype in loaded if dtype.is_floating_point())]
    return WIDEST_ACCESS // max(map(bytes_of, dtypes))


def walks_memory(element: Scalar, along: Size) -> bool:
    """Whether neighbouring values of the variable `along` read neighbouring memory, in some load."""

    def is_unit_step(part: Monomial) -> bool:
        # A reshaped axis shows up as `along % n`, which still moves by one nearly everywhere.
        match part:
            case (Call(name="mod", operands=(dividend, _)),):
                return is_contiguous(dividend, along)
        return part == (along,)

    offsets = (part.offset for part in walk(element) if isinstance(part, Load))
    return any(stride == 1 and is_unit_step(part) for offset in offsets for part, stride in strides(offset).items())


def slope(offset: Size, along: Size) -> Size | None:
    """How far one step of the variable `along` moves in memory, where no index wraps around or meets a border.

    None if that depends on data.
    """
    total: Size = 0
    for part, stride in strides(offset).items():
        match [atom for atom in part if along in atom.variables]:
            case [] | [Call(name="div")]:
                step: Size | None = 0
            case [Call(name="mod" | "min" | "max", operands=operands)]:
                step = slope(next(operand for operand in operands if along in variables(operand)), along)
            case atoms:
                step = 1 if atoms == [along] else None
        if step is None:
            return None
        total += step * stride
    return total


def runs_along(offset: Size, along: Size, rather_than: Size) -> bool:
    """Whether the variable `along` moves through memory in shorter steps than another, or alone."""

    def step(variable: Size) -> float:
        found = slope(offset, variable) if variable in variables(offset) else None
        return abs(found) if isinstance(found, int) else math.inf

    return step(along) < step(rather_than)
