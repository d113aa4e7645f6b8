"""An image's value between its pixels: what resizing and grid sampling share."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.index import Index
from hexopt.expr.scalar import Scalar, apply
from hexopt.expr.size import Size


@dataclass(frozen=True)
class Tap:
    """One pixel's share along one axis."""

    index: Size
    weight: Scalar | None = None  # None if it is the only tap
    present: Scalar | None = None  # where this is false the pixel counts as 0


def blend(at: Callable[[Index], Scalar], axes: Sequence[Sequence[Tap]], chosen: Index = ()) -> Scalar:
    """The weighted sum over every choice of one tap on each axis."""
    if len(chosen) == len(axes):
        return at(chosen)

    def share(tap: Tap) -> Scalar:
        value = blend(at, axes, (*chosen, tap.index))
        value = value if tap.present is None else scalar.select(tap.present, value, 0)
        return value if tap.weight is None else value * scalar.cast(tap.weight, value.dtype)

    return functools.reduce(Scalar.__add__, map(share, axes[len(chosen)]))


def neighbours(coordinate: Scalar, cubic: float | None) -> list[tuple[Scalar, Scalar]]:
    """The position and the weight of each pixel around a coordinate: two, or four if a cubic's coefficient is given."""
    below = apply("floor", coordinate)
    position = scalar.cast(below, DataType.INT64)
    return [(position + step, weight) for step, weight in weights(coordinate - below, cubic).items()]


def weights(fraction: Scalar, cubic: float | None) -> dict[int, Scalar]:
    """The same by the distance from the pixel at or before a coordinate, which lies `fraction` behind that."""
    if cubic is None:
        return {0: 1 - fraction, 1: fraction}

    def near(distance: Scalar) -> Scalar:
        return (distance * (cubic + 2) - (cubic + 3)) * distance * distance + 1

    def far(distance: Scalar) -> Scalar:
        return ((distance * cubic - 5 * cubic) * distance + 8 * cubic) * distance - 4 * cubic

    return {-1: far(fraction + 1), 0: near(fraction), 1: near(1 - fraction), 2: far(2 - fraction)}


def is_inside(position: Scalar, extent: Size) -> Scalar:
    return (position >= 0) & (position < scalar.from_size(extent))


def nearest_inside(position: Scalar, extent: Size) -> Size:
    """Any integer as an index, so that not even a NaN can lead outside the image."""
    return scalar.as_index(apply("minimum", apply("maximum", position, 0), scalar.from_size(extent - 1)), extent)
