"""Operators that rearrange elements by arithmetic on the index alone."""

import functools
import itertools
from collections.abc import Sequence

from hexopt.expr import scalar
from hexopt.expr.facts import Facts, ShapeError, at_least, divisible, equal
from hexopt.expr.index import Index, count
from hexopt.expr.scalar import Scalar
from hexopt.expr.size import Size, ceil_div, clamp, maximum, minimum
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Ambiguous, Tensor, Unsupported, broadcast_shapes, replaced

# No axis is this long, so a slice bound beyond it means "to the end".
_ENDLESS = 2**62
# ONNX Runtime takes these for "to the end" in a backward slice too.
_LARGEST_INTEGERS = (2**31 - 1, 2**63 - 1)


@operator("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@operator("Reshape")
def reshape(x: Tensor, shape: Tensor, *, allowzero: int | None) -> Tensor:
    facts, target = x.facts, list(shape.sizes())
    inferred = []
    for axis, extent in enumerate(target):
        facts.require(at_least(extent, -1), "{} is not a shape", shape.sizes())
        if (infer := facts.decide(equal(extent, -1))) is None:
            raise Unsupported("a size may be -1")
        if infer:
            inferred.append(axis)
        elif not allowzero and axis < x.rank:
            target[axis] = facts.choose(equal(extent, 0), x.shape[axis], extent)
        elif not allowzero:
            facts.require(at_least(extent, 1), "the 0 in shape {} has no axis to copy", shape.sizes())
    complaint = ("shape {} cannot be reshaped to {}", x.shape, shape.sizes())
    facts.require(at_least(1, len(inferred)), *complaint)
    for axis in inferred:
        others = count(replaced(target, axis))
        facts.require(at_least(others, 1), *complaint)
        facts.require(divisible(x.length, others), *complaint)
        target[axis] = x.length // others
    facts.require(equal(count(target), x.length), *complaint)
    return x.reshape(target)


@operator("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape((count(x.shape[:axis]), count(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Tensor, axes: Tensor | None) -> Tensor:
    if axes is not None and not axes.ints():
        if not x.facts.at_run_time:
            raise Ambiguous("Squeeze with empty axes")
        axes = None
    if axes is not None:
        dropped = set(map(x.axis, axes.ints()))
    elif x.facts.at_run_time or all(isinstance(extent, int) for extent in x.shape):
        dropped = {axis for axis, extent in enumerate(x.shape) if x.facts.decide(equal(extent, 1))}
    else:
        raise Unsupported("the rank depends on a dynamic size")
    for axis in dropped:
        x.facts.require(equal(x.shape[axis], 1), "axis {} of shape {} cannot be squeezed", axis, x.shape)
    kept = [axis for axis in range(x.rank) if axis not in dropped]
    shape = [x.shape[axis] for axis in kept]
    return x.view(shape, lambda index: [0 if axis in dropped else index[kept.index(axis)] for axis in range(x.rank)])


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    added = {x.axis(axis, extra=len(axes.ints())) for axis in axes.ints()}
    if len(added) < len(axes.ints()):
        raise ShapeError("an axis is listed twice")
    extents = iter(x.shape)
    shape = [1 if axis in added else next(extents) for axis in range(x.rank + len(added))]
    return x.view(shape, lambda index: [position for axis, position in enumerate(index) if axis not in added])


@operator("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None) -> Tensor:
    order = list(reversed(range(x.rank)) if perm is None else perm)
    if sorted(order) != list(range(x.rank)):
        raise ShapeError(f"{order} is not a permutation of {x.rank} axes")
    return x.view([x.shape[axis] for axis in order], lambda index: [index[order.index(a)] for a in range(x.rank)])


@operator("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    target = broadcast_shapes(x.facts, x.shape, shape.sizes())
    for extent, wanted in zip(reversed(target), reversed(shape.sizes()), strict=False):
        fits = at_least(wanted, 0), equal((wanted - 1) * (wanted - extent), 0)
        for condition in fits:
            x.facts.require(condition, "shape {} cannot be expanded to {}", x.shape, shape.sizes())
    return x.broadcast_to(target)


@operator("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    if len(repeats.sizes()) != x.rank:
        raise ShapeError("Tile needs one count for each axis")
    for times in repeats.sizes():
        x.facts.require(at_least(times, 0), "{} are not counts", repeats.sizes())
    shape = [extent * times for extent, times in zip(x.shape, repeats.sizes(), strict=True)]
    return x.view(shape, lambda index: [position % extent for position, extent in zip(index, x.shape, strict=True)])


def window(x: Tensor, axis: int, start: Size, length: Size, step: int = 1) -> Tensor:
    start = x.facts.settle(start)  # so that windows of windows which begin at one place share their elements
    return x.view(replaced(x.shape, axis, length), lambda index: replaced(index, axis, start + index[axis] * step))


def _slice_bound(facts: Facts, bound: Size, extent: Size, low: Size, high: Size) -> Size:
    if isinstance(bound, int) and abs(bound) >= _ENDLESS:
        return high if bound > 0 else minimum(low, high)
    return clamp(facts.choose(at_least(bound, 0), bound, bound + extent), low, high)


@operator("Slice")
def slice_(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None, steps: Tensor | None) -> Tensor:
    length = len(starts.sizes())
    sliced = [x.axis(axis) for axis in (range(length) if axes is None else axes.ints())]
    strides = (1,) * length if steps is None else steps.ints()
    if not length == len(ends.sizes()) == len(set(sliced)) == len(sliced) == len(strides) or 0 in strides:
        raise ShapeError("the starts, ends, axes and steps do not match")
    for axis, start, end, step in zip(sliced, starts.sizes(), ends.sizes(), strides, strict=True):
        extent = x.shape[axis]
        if abs(step) >= 2**31:
            if not x.facts.at_run_time or not isinstance(longest := x.facts.fix(extent + 1), int):
                raise Unsupported("a step so long that index arithmetic could overflow")
            step = longest if step > 0 else -longest
        if step < 0 and x.facts.at_run_time and any(x.facts.decide(equal(end, last)) for last in _LARGEST_INTEGERS):
            end = -_ENDLESS
        if step > 0:
            first, stop = (_slice_bound(x.facts, bound, extent, 0, extent) for bound in (start, end))
            x = window(x, axis, first, maximum(ceil_div(stop - first, step), 0), step)
        elif end in _LARGEST_INTEGERS:
            raise Ambiguous("a backward Slice that ends at the largest integer")
        else:
            first = _slice_bound(x.facts, start, extent, 0, extent - 1)
            stop = _slice_bound(x.facts, end, extent, -1, extent - 1)
            x = window(x, axis, first, maximum(ceil_div(first - stop, -step), 0), step)
    return x


@operator("Split")
def split(x: Tensor, split: Tensor | None, *, axis: int, num_outputs: int | None, outputs: int) -> list[Tensor]:
    axis = x.axis(axis)
    extent = x.shape[axis]
    if split is not None:
        lengths = list(split.sizes())
    elif num_outputs is None:
        lengths = [extent // outputs] * outputs
    else:
        lengths = [ceil_div(extent, num_outputs)] * (num_outputs - 1)
        lengths.append(extent - sum(lengths))
    for condition in (equal(sum(lengths), extent), *(at_least(length, 0) for length in lengths)):
        x.facts.require(condition, "{} elements cannot be split into {}", extent, tuple(lengths))
    starts = itertools.accumulate(lengths, initial=0)
    return [window(x, axis, start, length) for start, length in zip(starts, lengths, strict=False)]


@operator("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    axis = parts[0].axis(axis)
    # Exporters concatenate empty placeholders whose other sizes are arbitrary, and runtimes let them.
    filled = [part for part in parts if part.rank != parts[0].rank or part.shape[axis] != 0]
    first = (filled or parts)[0]
    if any(part.rank != first.rank for part in parts):
        raise ShapeError("the operands differ in rank")
    for part in filled:
        for a, b in zip(replaced(first.shape, axis), replaced(part.shape, axis), strict=True):
            first.facts.require(equal(a, b), "shapes {} and {} cannot be concatenated", first.shape, part.shape)
    starts = list(itertools.accumulate((part.shape[axis] for part in filled), initial=0))

    @functools.cache
    def element(index: Index, low: int = 0, high: int = len(filled)) -> Scalar:
        """The element among `filled[low:high]`."""
        position = index[axis]
        if high - low == 1:
            return filled[low].at(replaced(index, axis, inside(position - starts[low], filled[low].shape[axis])))
        middle = (low + high) // 2
        below = scalar.is_below(position, starts[middle])
        if isinstance(below, scalar.Constant):
            return element(index, low, middle) if below.value else element(index, middle, high)
        return scalar.branch(below, element(index, low, middle), element(index, middle, high))

    return first.like(replaced(first.shape, axis, starts[-1]), element)


def inside(position: Size, extent: Size) -> Size:
    """`position` if it lies in `range(extent)`, else any index that does."""
    # Wrapping keeps neighbours together, so loads stay wide; but by a dynamic size it would take a real division.
    return position % extent if isinstance(extent, int) else clamp(position, 0, extent - 1)


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str | None) -> Tensor:
    images, channels, height, width = _blocked(x, blocksize, {1: blocksize**2})
    kept = channels // blocksize**2
    if mode == "CRD":
        blocks = transpose(x.reshape((images, kept, blocksize, blocksize, height, width)), perm=(0, 1, 4, 2, 5, 3))
    else:
        blocks = transpose(x.reshape((images, blocksize, blocksize, kept, height, width)), perm=(0, 3, 4, 1, 5, 2))
    return blocks.reshape((images, kept, height * blocksize, width * blocksize))


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str | None) -> Tensor:
    if mode not in (None, "DCR", "CRD"):
        raise Unsupported("an unknown mode")
    images, channels, height, width = _blocked(x, blocksize, {2: blocksize, 3: blocksize})

    def source(index: Index) -> Index:
        image, channel, row, column = index
        if mode == "CRD":
            channel, block = channel // blocksize**2, channel % blocksize**2
        else:
            channel, block = channel % channels, channel // channels
        return image, channel, row * blocksize + block // blocksize, column * blocksize + block % blocksize

    return x.view((images, channels * blocksize**2, height // blocksize, width // blocksize), source)


def _blocked(x: Tensor, blocksize: int, divisors: dict[int, int]) -> Index:
    if x.rank != 4 or blocksize < 1:
        raise ShapeError("the operand is no batch of images, or the block is empty")
    for axis, divisor in divisors.items():
        x.facts.require(divisible(x.shape[axis], divisor), "shape {} has no whole blocks of {}", x.shape, blocksize)
    return x.shape
