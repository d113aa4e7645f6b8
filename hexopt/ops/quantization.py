"""Between floats and the 4- to 32-bit integers that stand for them."""

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.facts import ShapeError, equal
from hexopt.expr.scalar import Scalar, apply, select
from hexopt.expr.size import ceil_div
from hexopt.ops.elementwise import cast, real
from hexopt.ops.levels import distance
from hexopt.ops.reduction import reduce
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, Unsupported, pointwise, replaced

_QUANTIZED = (DataType.INT8, DataType.UINT8, DataType.INT16, DataType.UINT16, DataType.INT32, *scalar.NIBBLES)
_SCALES = (DataType.FLOAT, *scalar.HALVES)


def _parameters(
    x: Tensor, scale: Tensor, zero: Tensor | None, dtype: DataType, axis: int | None, block: int | None
) -> tuple[Tensor, Tensor]:
    """The scale and the zero point of each element."""
    if dtype not in _QUANTIZED or scale.dtype not in _SCALES:
        raise Unsupported(f"quantization to {dtype} with a scale of {scale.dtype}")

    def spread(parameter: Tensor) -> Tensor:
        if not block and (parameter.rank == 0 or parameter.shape == (1,)):
            return parameter.reshape(()).broadcast_to(x.shape)
        along = x.axis(1 if axis is None else axis)
        if not block:
            if parameter.rank != 1:
                raise ShapeError("without blocks, a scale or a zero point has at most one axis")
            return parameter.reshape((*parameter.shape, *[1] * (x.rank - along - 1))).broadcast_to(x.shape)
        if parameter.rank != x.rank or block < 0:
            raise ShapeError("with blocks, a scale or a zero point has the rank of the input")
        for have, need in zip(parameter.shape, replaced(x.shape, along, ceil_div(x.shape[along], block)), strict=True):
            x.facts.require(equal(have, need), "shape {} does not give the blocks of {}", parameter.shape, x.shape)
        return parameter.view(x.shape, lambda index: replaced(index, along, index[along] // block))

    return spread(scale), spread(zero or Tensor.literal(x.facts, dtype, (), [0]).broadcast_to(scale.shape))


def quantized(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    lowest, highest = scalar.finite_range(zero.dtype)

    def formula(value: Scalar, step: Scalar, offset: Scalar) -> Scalar:
        """Saturating comes first, so that rounding and converting are one instruction. NaN gives the lowest level."""
        steps, origin = scalar.cast(value, DataType.FLOAT) / step, scalar.cast(offset, DataType.FLOAT)
        least, most = (scalar.constant(bound, DataType.FLOAT) - origin for bound in (lowest, highest))
        steps = real("rint", select(steps >= least, apply("minimum", steps, most), least))
        return scalar.cast(scalar.cast(steps, DataType.INT32) + scalar.cast(offset, DataType.INT32), zero.dtype)

    return pointwise(formula, x, scale, zero)


def dequantized(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """`levels.py` recognizes this formula."""

    def formula(step: Scalar, offset: Scalar, level: Scalar) -> Scalar:
        return scalar.cast(distance(level, offset), DataType.FLOAT) * step

    return pointwise(formula, scale, zero, x)


@operator("QuantizeLinear")
def quantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None, *, axis: int | None, block_size: int | None, output_dtype: int | None
) -> Tensor:
    dtype = zero.dtype if zero else DataType(output_dtype or DataType.UINT8)
    if dtype in (DataType.INT32, *scalar.NIBBLES) or output_dtype not in (None, 0, dtype):
        raise Unsupported("quantization to 4 or 32 bits, or to two types at once")
    return quantized(x, *_parameters(x, scale, zero, dtype, axis, block_size))


@operator("DequantizeLinear")
def dequantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None, *, axis: int | None, block_size: int | None, output_dtype: int | None
) -> Tensor:
    y = dequantized(x, *_parameters(x, scale, zero, x.dtype, axis, block_size))
    return cast(y, to=output_dtype) if output_dtype and output_dtype != y.dtype else y


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> list[Tensor]:
    """Older releases of ONNX define it by a function that divides by zero where all elements are 0."""

    def bound(extreme: str) -> Tensor:
        return pointwise(lambda value: apply(extreme, value, 0), reduce(extreme, x, range(x.rank)).reshape(()))

    low, high = bound("minimum"), bound("maximum")
    scale = pointwise(lambda a, b: select(a < b, (b - a) / 255, 1), low, high)
    zero = quantized(pointwise(Scalar.__neg__, low), scale, Tensor.literal(x.facts, DataType.UINT8, (), [0]))
    return [quantized(x, scale, zero), scale, zero]
