"""An operand as a tensor map, from which the tensor memory accelerator of sm_90 copies a box for each stage.

A map has up to five axes with strides. So the operand's indices are cut into digits until its offset is linear in them:
not at all for a plain matrix, and at the edges of its tiles for packed weights.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hexopt.expr.facts import Condition, Facts, at_least, divisible
from hexopt.expr.index import loop_index
from hexopt.expr.scalar import Load
from hexopt.expr.size import Size, Variable, is_nonnegative, polynomial, upper_bound, variables
from hexopt.kernels.gpu import WIDEST_ACCESS
from hexopt.kernels.kernel import Axis, TensorMap
from hexopt.kernels.memory.access import bytes_of, strides
from hexopt.kernels.products.epilogue import GRANULE
from hexopt.kernels.products.operands import Operand
from hexopt.kernels.writing.writer import Writer

STAGE_DEPTH = 64  # elements, which fill the widest swizzle; the template has the same figure
_MOST_AXES = 5
_LARGEST_EXTENT = 2**30  # coordinates are 32-bit, and boxes overhang
_LARGEST_STRIDE = 2**38
# The lengths of the lower digits. Weights lie in tiles of up to 8 lines, and strands take turns every 8 columns.
_OUTER_RADICES = ((), (GRANULE,), (4,), (2,), (GRANULE, 2), (GRANULE, 4))
_DEPTH_RADICES = ((), (64,), (32,), (16,), (8,))


@dataclass(frozen=True)
class _Digit:
    position: Size  # a loop variable, or what the offset makes of the matrix's number
    extent: Size
    box: int
    corner: Size  # of the box, in the variables of the hook


@dataclass(frozen=True)
class Boxes:
    """What `Slabs` of `cuda/warpgroups.cuh` needs to fill a stage with `tile` outer positions of an operand."""

    operand: Operand
    tile: int
    map: TensorMap
    indices: tuple[Size, Size, Size]  # the matrix, and the first outer position and depth of a box
    corner: tuple[Size, ...]

    @property
    def slabs(self) -> str:
        return f"Slabs<{self.tile}, {self.operand.major}, {self.map.axes[0].box * bytes_of(self.operand.dtype)}>"

    def write(self, writer: Writer, name: str) -> None:
        source = writer.source
        with source.block(f"const auto {name} = [&](Index matrix, Index outer, Index k)", sealed=True, end="};"):
            for variable, parameter in zip(self.indices, ("matrix", "outer", "k"), strict=True):
                writer.bind(variable, parameter)
            corner = ", ".join(f"int({writer.index(coordinate)})" for coordinate in self.corner)
            source.line(f"return Box<{len(self.corner)}>{{{writer.tensor_map(self.map)}, {{{corner}}}}};")


def boxes_of(operand: Operand, matrix: Size, tile: int, facts: Facts) -> Boxes | None:
    """None unless the operand is a plain view of one buffer, in which every line starts at a multiple of 16 bytes."""
    if not isinstance(operand.sample, Load) or operand.sample.buffer.dtype != operand.dtype:
        return None
    outer, k = Variable("outer", operand.outers), Variable("k", operand.depth)
    for radices in itertools.product(_OUTER_RADICES, _DEPTH_RADICES) if operand.by_depth else [((), ())]:
        whole = [divisible(index.extent, math.prod(each)) for index, each in zip((outer, k), radices, strict=True)]
        if any(condition.truth is False for condition in whole):
            continue
        outers = list(_digits(outer, radices[0], tile if operand.by_depth else STAGE_DEPTH))
        depths = list(_digits(k, radices[1], STAGE_DEPTH))
        element = operand.at(_number(outers), _number(depths))
        digits = [depths[0], *outers, *depths[1:]] if operand.by_depth else [*outers, *depths]
        if not isinstance(element, Load) or (found := _map_of(element, digits, matrix)) is None:
            continue
        if facts.decide_all((*whole, *_requirements(found[0]))):
            return Boxes(operand, tile, found[0], (matrix, outer, k), found[1])
    return None


def _digits(index: Variable, radices: Sequence[int], box: int) -> Iterator[_Digit]:
    """From the lowest up. A box spans all but the highest."""
    for radix in radices:
        yield _Digit(Variable("digit", radix), radix, radix, 0)
    unit = math.prod(radices)
    extent = index.extent // unit
    yield _Digit(loop_index("digit", extent), extent, box // unit, index // unit)


def _number(digits: Sequence[_Digit]) -> Size:
    return digits[0].position + digits[0].extent * _number(digits[1:]) if digits else 0


def _map_of(element: Load, digits: Sequence[_Digit], matrix: Size) -> tuple[TensorMap, tuple[Size, ...]] | None:
    """The map and the corner of a box. Each term of the offset that picks the matrix is a further axis."""
    terms = {polynomial({part: 1}): stride for part, stride in strides(element.offset).items()}
    start, width = terms.pop(1, 0), WIDEST_ACCESS // bytes_of(element.buffer.dtype)
    # An axis of length 1 is never stepped along, so any valid stride will do.
    axes = [Axis(each.extent, terms.pop(each.position, width if each.extent == 1 else 0), each.box) for each in digits]
    for term, stride in terms.items():
        if variables(term) != variables(matrix) or not is_nonnegative(term) or (last := upper_bound(term)) is None:
            return None
        axes.append(Axis(last + 1, stride, 1))
    if len(axes) > _MOST_AXES or axes[0].stride != 1:
        return None
    return TensorMap(element.buffer, start, tuple(axes)), (*(each.corner for each in digits), *terms)


def _requirements(tensor_map: TensorMap) -> Iterator[Condition]:
    width = WIDEST_ACCESS // bytes_of(tensor_map.buffer.dtype)
    yield divisible(tensor_map.start, width)
    for axis in tensor_map.axes:
        yield from (at_least(axis.extent, 1), at_least(_LARGEST_EXTENT, axis.extent))
    for axis in tensor_map.axes[1:]:
        yield from (divisible(axis.stride, width), at_least(axis.stride, 1), at_least(_LARGEST_STRIDE, axis.stride))
