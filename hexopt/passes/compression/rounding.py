"""From a float weight to levels, scales and zero points. The levels are computed whenever they are read."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from hexopt.graph.constants import lazily

BLOCK = 32  # of 4-bit levels: one 128-bit load

_SLAB = 1 << 16  # elements that are worked on together, which fit in a cache
# The lengths to try for a block's range, in steps. Above 15 its ends are clipped, and the rest gets finer steps.
_STEPS = (14.5, 15.0, 15.5, 16.0, 16.5)
# Float16 has 5 significant bits left at the first, and holds 255 steps of the second.
_FINEST_HALF_STEP, _COARSEST_HALF_STEP = 2.0**-20, 2.0**8


@dataclass(frozen=True)
class Rounded:
    """The weight is about `(levels - zero) * scale`."""

    levels: ir.TensorProtocol
    scale: np.ndarray
    zero: np.ndarray | None
    block: int | None

    def expanded(self, depth: int, dtype: ir.DataType) -> ir.TensorProtocol:
        """`depth` is the axis of the blocks."""
        shape = tuple(self.levels.shape.numpy())

        def spread(parameter: np.ndarray) -> np.ndarray:
            blocks = np.arange(shape[depth]) // (self.block or shape[depth])
            return parameter.astype(np.float32).take(blocks, depth)

        def expand(levels: np.ndarray) -> np.ndarray:
            distances = levels.astype(np.float32) - (0 if self.zero is None else spread(self.zero))
            return np.asarray(distances * spread(self.scale), dtype.numpy())

        return lazily(expand, [self.levels], dtype, shape)


def to_int8(weight: ir.TensorProtocol, across: tuple[int, ...], scale_type: ir.DataType) -> Rounded | None:
    """Symmetric, with a scale for each index along the axes `across`. None if the weight does not fit.

    The scale keeps the rank of the weight.
    """
    array = weight.numpy()
    summed = tuple(axis for axis in range(array.ndim) if axis not in across)
    with np.errstate(invalid="ignore"):
        peaks = np.maximum(array.max(summed, keepdims=True), -array.min(summed, keepdims=True)).astype(np.float32)
    if not _fits(peaks, scale_type):
        return None
    scale = _stored(peaks / 127, peaks / 127, scale_type)

    def levels(array: np.ndarray) -> np.ndarray:
        result, steps = np.empty(array.shape, np.int8), np.broadcast_to(scale.astype(np.float32), array.shape)
        for rows in _runs(len(array), _SLAB * len(array) // array.size):
            result[rows] = np.clip(np.rint(array[rows].astype(np.float32) / steps[rows]), -127, 127)
        return result

    return Rounded(lazily(levels, [weight], ir.DataType.INT8, array.shape), scale, None, None)


def to_int4(weight: ir.TensorProtocol, depth: int, scale_type: ir.DataType) -> Rounded | None:
    """In blocks along the axis `depth`, each with a scale and a zero point. None if the weight does not fit."""
    shape = weight.shape.numpy()
    others = (*shape[:depth], *shape[depth + 1 :])

    def as_matrix(array: np.ndarray) -> np.ndarray:
        return np.moveaxis(array, depth, 0).reshape(shape[depth], -1)

    def restored(matrix: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.moveaxis(matrix.reshape(-1, *others), 0, depth))

    matrix = as_matrix(weight.numpy())
    steps = np.empty((-(-len(matrix) // BLOCK), matrix.shape[1]), np.float32)
    zero = np.empty(steps.shape, np.int8)
    for number, rows, columns in _slabs(matrix.shape):
        if not _fits(np.abs(blocks := matrix[rows, columns].astype(np.float32, order="C")), scale_type):
            return None
        steps[number, columns], zero[number, columns] = _best_grids(blocks)
    scale = _stored(steps, steps.max(0), scale_type)

    def levels(array: np.ndarray) -> np.ndarray:
        matrix = as_matrix(array)
        result = np.empty_like(matrix, np.int8)
        for number, rows, columns in _slabs(matrix.shape):
            distances = np.rint(matrix[rows, columns].astype(np.float32) / scale[number, columns].astype(np.float32))
            result[rows, columns] = np.clip(distances + zero[number, columns], -8, 7)
        return _as_int4(restored(result))

    return Rounded(lazily(levels, [weight], ir.DataType.INT4, shape), restored(scale), _as_int4(restored(zero)), BLOCK)


def _best_grids(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column, the step and the zero point of least squared error among a few.

    Each candidate only assigns the levels. Its step is then the one that fits those best.
    """
    low, high = np.minimum(blocks.min(0), 0), np.maximum(blocks.max(0), 0)
    span = np.maximum(high - low, np.finfo(np.float32).tiny)
    unit, middle = blocks / span, (low + high) / span / 2
    best_fit, best_step, best_zero = (np.zeros_like(span) for _ in range(3))
    distances = np.empty_like(unit)
    for steps in _STEPS:
        zero = np.clip(np.rint(-0.5 - middle * steps), -8, 7)
        np.rint(np.multiply(unit, steps, out=distances), out=distances)
        np.minimum(np.maximum(distances, -8 - zero, out=distances), 7 - zero, out=distances)
        overlap = np.einsum("kn,kn->n", unit, distances)
        step = overlap / np.maximum(np.einsum("kn,kn->n", distances, distances), 1)
        is_better = (fit := step * overlap) > best_fit  # the squared error is a constant less this
        for best, candidate in ((best_fit, fit), (best_step, step), (best_zero, zero)):
            np.copyto(best, candidate, where=is_better)
    return best_step * span, best_zero


def _fits(magnitudes: np.ndarray, dtype: ir.DataType) -> bool:
    """Rounding may carry a weight a little further from 0, where it must still be finite."""
    return bool(magnitudes.max() < float(dtype.max) / 4)


def _stored(steps: np.ndarray, of_channels: np.ndarray, dtype: ir.DataType) -> np.ndarray:
    """Scales are numbers of float16, which halves their room in fused nodes, if that holds each channel's largest.

    None is 0, or a float32 that a GPU takes for 0.
    """
    held = (of_channels == 0) | ((of_channels >= _FINEST_HALF_STEP) & (of_channels <= _COARSEST_HALF_STEP))
    if dtype != ir.DataType.FLOAT16 and not held.all():
        return np.asarray(np.maximum(steps, np.finfo(np.float32).tiny), dtype.numpy())
    halves = np.maximum(steps, np.finfo(np.float16).smallest_subnormal).astype(np.float16)
    # Upward, or a channel's largest weights would be clipped.
    return np.asarray(np.where(halves < steps, np.nextafter(halves, np.float16(np.inf)), halves), dtype.numpy())


def _as_int4(levels: np.ndarray) -> np.ndarray:
    return np.asarray(levels & 0xF).view(ir.DataType.INT4.numpy())


def _runs(length: int, most: int) -> Iterator[slice]:
    return (slice(start, start + max(most, 1)) for start in range(0, length, max(most, 1)))


def _slabs(shape: tuple[int, ...]) -> Iterator[tuple[int, slice, slice]]:
    """The number of a block, its rows, and some columns."""
    for columns in _runs(shape[1], _SLAB // BLOCK):
        yield from ((number, rows, columns) for number, rows in enumerate(_runs(shape[0], BLOCK)))
