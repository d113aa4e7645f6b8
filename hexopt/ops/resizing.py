"""Operators that change an image's resolution by sampling it.

Coordinates are computed as ONNX Runtime computes them, in float32, since their rounding picks the nearest pixel.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.facts import Facts, ShapeError, at_least, equal
from hexopt.expr.index import Index
from hexopt.expr.scalar import Scalar, apply, select
from hexopt.expr.size import Size, ceil_div, clamp, minimum
from hexopt.ops.interpolation import Tap, blend, is_inside, nearest_inside, neighbours, weights
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, Unsupported

_FLOAT = DataType.FLOAT
_CROP = "tf_crop_and_resize"
# Modes whose coordinate is `(position + a / 2) / scale - b / 2`, with their a and b.
_AFFINE = {"asymmetric": (0, 0), "half_pixel": (1, 1), "pytorch_half_pixel": (1, 1), "tf_half_pixel_for_nn": (1, 0)}
_TRANSFORMS = (*_AFFINE, "align_corners", "half_pixel_symmetric", _CROP)
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_TIE = 1e-6  # a fraction this close to a half is a tie
# Within these limits, float32 rounds no coordinate past a pixel or a tie if the scale or its reciprocal is whole.
_LONGEST_EXACT, _LARGEST_EXACT_SCALE = 2**20, 2**10
# A dynamic size times a scale is exact in float32, for any plausible size, if the scale's odd part is at most this.
_LARGEST_ODD_FACTOR = 15
_MOST_TAPS = 64


@dataclass(frozen=True)
class _Axis:
    extent: Size
    length: Size  # of the result
    scale: float | None  # None if it is the quotient of two dynamic sizes
    region: tuple[float, float] = (0, 1)

    def coordinate(self, position: Size, transform: str, exact: bool) -> Scalar:
        """Where a position of the result lies in the input. Unless `exact`, it may be off by a rounding."""
        at, extent, length = (scalar.cast(scalar.from_size(n), _FLOAT) for n in (position, self.extent, self.length))
        scale = length / extent if self.scale is None else scalar.constant(self.scale, _FLOAT)
        several = scalar.is_below(1, self.length)
        if transform == "align_corners":
            return select(several, at * (extent - 1) / (length - 1), 0)
        if transform == _CROP:
            start, end = (scalar.constant(bound, _FLOAT) for bound in self.region)
            spread = start * (extent - 1) + at * (end - start) * (extent - 1) / (length - 1)
            return select(several, spread, (start + end) * 0.5 * (extent - 1))
        if transform == "half_pixel_symmetric":
            shift = extent * 0.5 * (1 - length / (scale * extent))
            shift, at, scale = (scalar.cast(each, DataType.DOUBLE if exact else _FLOAT) for each in (shift, at, scale))
            return scalar.cast(shift + (at + 0.5) / scale - 0.5, _FLOAT)
        ahead, back = _AFFINE[transform]
        coordinate = (at + 0.5 if ahead else at) / scale
        coordinate = coordinate - 0.5 if back else coordinate
        return select(several, coordinate, 0) if transform == "pytorch_half_pixel" else coordinate


@dataclass(frozen=True)
class _Sampler:
    mode: str
    transform: str = "asymmetric"
    rounding: str | None = None  # None rounds down along an axis that grows, and up along one that shrinks
    cubic: float = 0
    exclude_outside: bool = False
    outside: float = 0

    def resize(self, x: Tensor, axes: Sequence[_Axis]) -> Tensor:
        known = self.transform in _TRANSFORMS and self.rounding in (None, *_ROUNDINGS)
        if not known or (taps := {"nearest": 1, "linear": 2, "cubic": 4}.get(self.mode)) is None:
            raise Unsupported("an unknown mode")
        if taps > 1 and not x.dtype.is_floating_point():
            raise Unsupported("interpolation of integers")
        if taps ** sum(axis.scale != 1 for axis in axes) > _MOST_TAPS:
            raise Unsupported("interpolation along so many axes")
        # ONNX Runtime copies a tensor whose shape stays, whatever the scales are.
        if all(x.facts.decide(equal(axis.length, axis.extent)) for axis in axes if axis.scale != 1):
            return x

        def element(index: Index) -> Scalar:
            pairs = list(zip(axes, index, strict=True))
            value = blend(x.at, [self._taps(x, axis, position) for axis, position in pairs])
            if self.transform != _CROP:
                return value
            tests = [_is_covered(axis, position) for axis, position in pairs if axis.scale != 1]
            return select(functools.reduce(Scalar.__and__, tests), value, self.outside)

        return x.like([axis.length for axis in axes], element)

    def _taps(self, x: Tensor, axis: _Axis, position: Size) -> list[Tap]:
        if axis.scale == 1:
            return [Tap(position)]
        if self.mode == "nearest":
            return [Tap(self._nearest(x, axis, position))]
        cubic = self.cubic if self.mode == "cubic" else None
        if not self.exclude_outside and (exact := self._exact_coordinate(x, axis, position)):
            top, bottom = exact
            shares = weights(scalar.cast(scalar.from_size(top % bottom), _FLOAT) * (1 / bottom), cubic)
            return [Tap(clamp(top // bottom + step, 0, axis.extent - 1), weight) for step, weight in shares.items()]
        around = neighbours(axis.coordinate(position, self.transform, False), cubic)
        if self.exclude_outside:
            around = [(at, select(is_inside(at, axis.extent), weight, 0)) for at, weight in around]
            total = functools.reduce(Scalar.__add__, (weight for _, weight in around))
            around = [(at, weight / total) for at, weight in around]
        return [Tap(nearest_inside(at, axis.extent), weight) for at, weight in around]

    def _nearest(self, x: Tensor, axis: _Axis, position: Size) -> Size:
        rounding = self.rounding or ("ceil" if (axis.scale or 1) < 1 else "floor")
        if exact := self._exact_coordinate(x, axis, position):
            top, bottom = exact
            shift = {"round_prefer_floor": -bottom // 2, "round_prefer_ceil": bottom // 2}.get(rounding, 0)
            up = rounding in ("ceil", "round_prefer_floor")
            return clamp(ceil_div(top + shift, bottom) if up else (top + shift) // bottom, 0, axis.extent - 1)
        coordinate = axis.coordinate(position, self.transform, True)
        rounded = apply("ceil" if rounding == "ceil" else "floor", coordinate)
        if rounding.startswith("round"):
            excess = coordinate - rounded - 0.5
            is_up = excess > _TIE if rounding == "round_prefer_floor" else excess >= -_TIE
            rounded = select(is_up, rounded + 1, rounded)
        return nearest_inside(scalar.cast(rounded, DataType.INT64), axis.extent)

    def _exact_coordinate(self, x: Tensor, axis: _Axis, position: Size) -> tuple[Size, int] | None:
        """As a fraction with an even denominator, if arithmetic on integers finds the same pixels as float32 does."""
        if self.transform not in _AFFINE or axis.scale is None:
            return None
        ratio = Fraction(axis.scale)
        if min(ratio.as_integer_ratio()) > 1 or max(ratio.as_integer_ratio()) > _LARGEST_EXACT_SCALE:
            return None
        limits = [at_least(_LONGEST_EXACT, axis.length if ratio > 1 else axis.extent)]
        limits += [at_least(axis.length, 2)] if self.transform == "pytorch_half_pixel" else []
        if not all(map(x.facts.decide, limits)):
            return None
        ahead, back = _AFFINE[self.transform]
        return (2 * position + ahead) * ratio.denominator - back * ratio.numerator, 2 * ratio.numerator


def _is_covered(axis: _Axis, position: Size) -> Scalar:
    coordinate = axis.coordinate(position, _CROP, True)
    return (coordinate >= 0) & (coordinate <= scalar.cast(scalar.from_size(axis.extent - 1), _FLOAT))


def _by_scale(facts: Facts, extent: Size, scale: float) -> _Axis:
    if not 0 < scale < math.inf:
        raise ShapeError(f"{scale} is not a scale")
    top, bottom = scale.as_integer_ratio()
    length = extent * top // bottom
    # Some versions of ONNX Runtime round this product to float32 first, and others do not.
    if isinstance(extent, int):
        certain = length == int(np.float32(scale) * np.float32(extent))
    else:
        certain = top // (top & -top) <= _LARGEST_ODD_FACTOR
    if certain:
        return _Axis(extent, length, scale)
    if not facts.at_run_time or not isinstance(extent := facts.fix(extent), int):
        raise Unsupported("a scaled size that depends on how it is rounded")
    return _Axis(extent, int(np.float32(scale) * np.float32(extent)), scale)


def _by_size(x: Tensor, extent: Size, length: Size) -> _Axis:
    if x.facts.decide(equal(length, extent)):
        return _Axis(extent, extent, 1)
    x.facts.require(equal(minimum(extent, 1), minimum(length, 1)), "an axis of {} cannot become {}", extent, length)
    if isinstance(extent, int) and isinstance(length, int):
        return _Axis(extent, length, float(np.float32(length) / np.float32(extent)))
    whole = length // extent
    return _Axis(extent, length, whole if isinstance(whole, int) and length == whole * extent else None)


def _in_proportion(axes: Sequence[_Axis], policy: str) -> list[_Axis]:
    known = [(axis.extent, axis.scale) for axis in axes if axis.scale is not None and isinstance(axis.extent, int)]
    if len(known) < len(axes) or policy not in ("not_larger", "not_smaller"):
        raise Unsupported("keeping the aspect ratio of dynamic sizes")
    scale = (min if policy == "not_larger" else max)(scale for _, scale in known)
    return [_Axis(extent, int(float(np.float32(scale) * np.float32(extent)) + 0.5), scale) for extent, _ in known]


@operator("Resize", since=11, settings=(1, 2))
def resize(
    x: Tensor,
    roi: Tensor | None,
    scales: Tensor | None,
    sizes: Tensor | None,
    *,
    axes: Sequence[int] | None,
    coordinate_transformation_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    keep_aspect_ratio_policy: str | None,
    mode: str,
    nearest_mode: str,
) -> Tensor:
    listed = [x.axis(axis) for axis in axes or range(x.rank)]
    factors = () if scales is None else scales.numbers()
    lengths = () if sizes is None else sizes.sizes()
    if sorted([len(factors), len(lengths)]) != [0, len(set(listed))] or len(set(listed)) < len(listed):
        raise ShapeError("Resize takes either scales or sizes, one for each axis")
    if factors:
        changed = [_by_scale(x.facts, x.shape[axis], factor) for axis, factor in zip(listed, factors, strict=True)]
    else:
        pairs = [(x.shape[axis], length) for axis, length in zip(listed, lengths, strict=True)]
        if keep_aspect_ratio_policy in (None, "stretch"):
            changed = [_by_size(x, *pair) for pair in pairs]
        else:
            changed = _in_proportion([_by_size(x, *map(x.facts.fix, pair)) for pair in pairs], keep_aspect_ratio_policy)
    if coordinate_transformation_mode == _CROP:
        if factors or roi is None or len(bounds := roi.numbers()) != 2 * len(listed):
            raise Unsupported("cropping with scales, or without a region for each axis")
        regions = zip(bounds, bounds[len(listed) :], strict=False)
        changed = [_Axis(a.extent, a.length, a.scale, region) for a, region in zip(changed, regions, strict=True)]
    by_axis = dict(zip(listed, changed, strict=True))
    sampler = _Sampler(
        mode, coordinate_transformation_mode, nearest_mode, cubic_coeff_a, bool(exclude_outside), extrapolation_value
    )
    return sampler.resize(x, [by_axis.get(axis, _Axis(extent, extent, 1)) for axis, extent in enumerate(x.shape)])


@operator("Upsample", settings=(1,))
@operator("Resize", settings=(1,))
def upsample(x: Tensor, scales: Tensor, *, mode: str) -> Tensor:
    if scales.length != x.rank:
        raise ShapeError("there must be one scale for each axis")
    return _Sampler(mode).resize(x, [_by_scale(x.facts, *pair) for pair in zip(x.shape, scales.numbers(), strict=True)])
