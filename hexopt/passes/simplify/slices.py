"""Chains of Slices, and of Pads."""

from typing import NamedTuple

import numpy as np
from onnx_ir import Value

from hexopt.expr.size import Size
from hexopt.rewrite import Builder, Maybe, Rest, op, rule

# No axis is this long, so a bound beyond it means "to the end".
_ENDLESS = 2**62


class _Cut(NamedTuple):
    """What a Slice does to one axis."""

    start: int
    end: int
    step: int

    def positions(self, extent: int) -> range:
        """Unlike Python, ONNX moves a backward start that lies before the axis to its first position."""
        return range(extent)[max(self.start, -extent) : self.end : self.step]


def _cuts(build: Builder, sliced: Value) -> dict[int, _Cut]:
    starts, ends, axes, steps = (build.parameter(sliced, name) for name in ("starts", "ends", "axes", "steps"))
    rank, cuts = len(build.shape(sliced)), map(_Cut, starts, ends, steps or [1] * len(starts))
    return {axis % rank: cut for axis, cut in zip(axes or range(len(starts)), cuts, strict=True)}


def _composed(build: Builder, first: _Cut, second: _Cut, extent: Size) -> _Cut:
    if isinstance(extent, int):
        once = first.positions(extent)
        twice = [once[at] for at in second.positions(len(once))[:2]]
        length = len(second.positions(len(once)))
        if length < 2:
            return _Cut(twice[0], twice[0] + 1, 1) if twice else _Cut(0, 0, 1)
        step = twice[1] - twice[0]
        end = twice[0] + length * step
        return _Cut(twice[0], end if end >= 0 else -extent - 1, step)
    forward = first.step == 1 and second.step > 0 and first.start >= 0 and second.start >= 0
    build.require(forward, "the axis is dynamic, and a cut does not count from its front")
    start = min(first.start + second.start, _ENDLESS)
    if second.end >= _ENDLESS:
        return _Cut(start, first.end, second.step)
    if first.end >= 0 and second.end >= 0:
        return _Cut(start, min(first.end, first.start + second.end), second.step)
    from_back = second.end < 0 and not 0 <= first.end < _ENDLESS
    build.require(from_back, "the axis is dynamic, and the cuts end relative to different sides of it")
    return _Cut(start, max(min(first.end, 0) + second.end, -_ENDLESS), second.step)


@rule(
    op.Slice(op.Slice("x", Rest("a")).any_attributes().named("inner").unshared(), Rest("b")).any_attributes(), opset=7
)
def merge_slices(build: Builder, x: Value, inner: Value) -> Value:
    """Two Slices with constant bounds are one."""
    cuts = _cuts(build, inner)
    for axis, cut in _cuts(build, build.result).items():
        cuts[axis] = _composed(build, cuts[axis], cut, build.shape(x)[axis]) if axis in cuts else cut
    build.require(cuts, "they cut no axis")
    starts, ends, steps = map(list, zip(*cuts.values(), strict=True))
    return build.Slice(x, starts=starts, ends=ends, axes=list(cuts), steps=None if set(steps) == {1} else steps)


_INNER_PAD = op.Pad("x", Maybe("inner_fill"), pads="first", value="number").unshared()


@rule(op.Pad(_INNER_PAD, Maybe("fill"), pads="second", value="number"), opset=7)
def merge_pads(
    build: Builder, x: Value, first: list[int], second: list[int], inner_fill: Value | None, fill: Value | None
) -> Value:
    """Two Pads that fill with the same constant are one."""
    build.require(fill is inner_fill, "they may fill with different values")
    build.require(min(first + second, default=0) >= 0, "one of them crops")
    return build.like(build.result, x, None, fill, pads=np.add(first, second).tolist())
