"""GridSample: an image read at coordinates that are data."""

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.facts import ShapeError, at_least, equal
from hexopt.expr.index import Index
from hexopt.expr.scalar import Scalar, apply, from_size
from hexopt.expr.size import Size, maximum
from hexopt.ops.interpolation import Tap, blend, is_inside, nearest_inside, neighbours
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, Unsupported

_CUBIC_COEFFICIENT = -0.75


@operator("GridSample")
def grid_sample(x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str) -> Tensor:
    mode, extents = mode.removeprefix("bi"), x.shape[2:]
    if not extents or grid.rank != x.rank:
        raise ShapeError("the grid and the images differ in rank")
    if mode not in ("nearest", "linear", "cubic") or padding_mode not in ("zeros", "border", "reflection"):
        raise Unsupported("an unknown mode")
    if mode != "nearest" and not x.dtype.is_floating_point():
        raise Unsupported("interpolation of integers")
    fits = equal(grid.shape[0], x.shape[0]), equal(grid.shape[-1], len(extents))
    for condition in fits:
        x.facts.require(condition, "grid {} does not fit images {}", grid.shape, x.shape)

    def tap(position: Scalar, extent: Size, weight: Scalar | None = None) -> Tap:
        if padding_mode == "reflection":
            position = _reflected(position, extent, bool(align_corners))
        present = is_inside(position, extent) if padding_mode == "zeros" else None
        return Tap(nearest_inside(position, extent), weight, present)

    def taps(normalized: Scalar, extent: Size) -> list[Tap]:
        x.facts.require(at_least(extent, 1), "images {} have no pixel to sample", x.shape)
        length = scalar.cast(from_size(extent - bool(align_corners)), normalized.dtype)
        coordinate = (normalized + 1) * 0.5 * length if align_corners else ((normalized + 1) * length - 1) * 0.5
        if mode == "nearest":
            return [tap(scalar.cast(apply("rint", coordinate), DataType.INT64), extent)]
        around = neighbours(coordinate, _CUBIC_COEFFICIENT if mode == "cubic" else None)
        return [tap(position, extent, weight) for position, weight in around]

    def element(index: Index) -> Scalar:
        image, channel, *point = index
        # A point lists its coordinates from the innermost axis out.
        axes = [taps(grid.at((image, *point, len(extents) - 1 - axis)), extent) for axis, extent in enumerate(extents)]
        return blend(lambda pixel: x.at((image, channel, *pixel)), axes)

    return x.like((*x.shape[:2], *grid.shape[1:-1]), element)


def _reflected(position: Scalar, extent: Size, about_centres: bool) -> Scalar:
    """The mirrors stand on the outermost pixels' centres, or on their edges."""
    gap = int(not about_centres)
    period = from_size(maximum(2 * (extent - 1 + gap), 1))
    folded = apply("remainder", scalar.select(position < 0, -gap - position, position), period)
    return scalar.select(folded < from_size(extent), folded, period - gap - folded)
