"""Operators that draw random numbers.

Each takes one new key for every run. An element is then a hash of that key and its own offset, so it is an ordinary
function of the index: it fuses, and is the same however often it is computed.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.facts import Facts, ShapeError
from hexopt.expr.index import Index, Shape, flatten
from hexopt.expr.scalar import Scalar, apply, select
from hexopt.ops.elementwise import cast
from hexopt.ops.reduction import search
from hexopt.ops.registry import operator
from hexopt.ops.results import Result, Template
from hexopt.ops.tensor import Tensor, pointwise

# The constants of the SplitMix64 generator.
_STEP = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_LAST_SHIFT = 31


class Counters(Result):
    """Two numbers that outlive a run. One, for draws with a seed, starts at 0; the other starts anywhere."""


@dataclass(eq=False)
class Draw(Template):
    """Takes the next number from one of the session's counters."""

    is_seeded: bool
    ticket: Result = field(init=False)
    counters: Counters = field(init=False)

    def __post_init__(self) -> None:
        self.ticket = Result("ticket", DataType.UINT64, 1, self)
        self.counters = Counters("counters", DataType.UINT64, 2, self)


def _mixed(bits: Scalar) -> Scalar:
    for shift, factor in _ROUNDS:
        bits = apply("bitwise_xor", bits, apply("shift_right", bits, shift)) * factor
    return apply("bitwise_xor", bits, apply("shift_right", bits, _LAST_SHIFT))


def _fractions(facts: Facts, dtype: DataType, shape: Shape, seed: float | None) -> Tensor:
    """Uniform strictly between 0 and 1, in the type that `dtype` is computed in."""
    if not dtype.is_floating_point():
        raise ShapeError(f"random numbers cannot be of type {dtype}")
    dtype = scalar.computed_as(dtype)
    digits = dtype.mantissa_bitwidth
    (salt,) = struct.unpack("<Q", struct.pack("<d", seed or 0))
    key = _mixed(_mixed(scalar.load(Draw((), seed is not None).ticket, 0) + _STEP) + salt)

    def element(index: Index) -> Scalar:
        bits = _mixed(key + scalar.cast(scalar.from_size(flatten(index, shape)), DataType.UINT64) * _STEP)
        whole = apply("shift_right", bits, 64 - digits)
        if digits < 32:  # a narrow integer converts at a fraction of the cost
            whole = scalar.cast(whole, DataType.UINT32)
        return (scalar.cast(whole, dtype) + 0.5) * 2.0**-digits

    return Tensor(facts, dtype, shape, element)


def _uniform(facts: Facts, dtype: DataType, shape: Shape, seed: float | None, low: float, high: float) -> Tensor:
    fractions = _fractions(facts, dtype, shape, seed)
    return cast(pointwise(lambda fraction: fraction * (high - low) + low, fractions), to=dtype)


def _normal(facts: Facts, dtype: DataType, shape: Shape, seed: float | None, mean: float, scale: float) -> Tensor:
    """By the Box-Muller transform."""
    pairs = _fractions(facts, dtype, (*shape, 2), seed)

    def element(index: Index) -> Scalar:
        radius = apply("sqrt", -2 * apply("log", pairs.at((*index, 0))))
        return radius * apply("cospi", 2 * pairs.at((*index, 1))) * scale + mean

    return cast(pairs.like(shape, element), to=dtype)


def _checked(shape: Sequence[int]) -> Shape:
    if min(shape, default=0) < 0:
        raise ShapeError(f"{list(shape)} is not a shape")
    return tuple(shape)


@operator("RandomUniform")
def random_uniform(
    *, dtype: int, shape: Sequence[int], seed: float | None, low: float, high: float, facts: Facts
) -> Tensor:
    return _uniform(facts, DataType(dtype), _checked(shape), seed, low, high)


@operator("RandomUniformLike")
def random_uniform_like(x: Tensor, *, dtype: int | None, seed: float | None, low: float, high: float) -> Tensor:
    return _uniform(x.facts, DataType(dtype or x.dtype), x.shape, seed, low, high)


@operator("RandomNormal")
def random_normal(
    *, dtype: int, shape: Sequence[int], seed: float | None, mean: float, scale: float, facts: Facts
) -> Tensor:
    return _normal(facts, DataType(dtype), _checked(shape), seed, mean, scale)


@operator("RandomNormalLike")
def random_normal_like(x: Tensor, *, dtype: int | None, seed: float | None, mean: float, scale: float) -> Tensor:
    return _normal(x.facts, DataType(dtype or x.dtype), x.shape, seed, mean, scale)


@operator("Multinomial")
def multinomial(logits: Tensor, *, dtype: int, sample_size: int, seed: float | None) -> Tensor:
    """The class that is largest after Gumbel noise is added has just the wanted distribution."""
    if logits.rank != 2 or sample_size < 0 or DataType(dtype) not in (DataType.INT32, DataType.INT64):
        raise ShapeError("Multinomial takes a matrix, and gives a number of int32 or int64 samples for each row")
    batch, classes = logits.shape
    noise = _fractions(logits.facts, logits.dtype, (batch, sample_size, classes), seed)
    gumbel = pointwise(lambda fraction: -apply("log", -apply("log", fraction)), noise)
    scores = pointwise(Scalar.__add__, gumbel, logits.reshape((batch, 1, classes)))
    return cast(search("maximum", scores, 2).reshape((batch, sample_size)), to=dtype)


@operator("Dropout")
def dropout(x: Tensor) -> Tensor:
    """Before opset 12 it never trains, and runtimes disagree on the mask."""
    return x


@operator("Dropout", since=12)
def dropout_with_mask(
    x: Tensor, ratio: Tensor | None, training: Tensor | None, *, seed: int | None, outputs: int
) -> list[Tensor]:
    if training is None or training.info.values == (0,):
        everything = Tensor(x.facts, DataType.BOOL, x.shape, lambda index: scalar.constant(True, DataType.BOOL))
        return [x, everything][:outputs]
    if training.length != 1 or training.dtype != DataType.BOOL or (ratio is not None and ratio.length != 1):
        raise ShapeError("the ratio and the training mode must be one number and one bool")
    fractions = _fractions(x.facts, x.dtype, x.shape, seed)
    given = scalar.constant(0.5, x.dtype) if ratio is None else scalar.cast(ratio.flat(0), fractions.dtype)
    dropped = select(training.flat(0), given, 0)
    dropped = scalar.checked(dropped, (dropped >= 0) & (dropped < 1), 0, "the ratio of a Dropout is not in [0, 1)")
    mask = pointwise(lambda fraction: fraction >= dropped, fractions)
    return [pointwise(lambda value, keep: value * select(keep, 1 / (1 - dropped), 0), x, mask), mask][:outputs]
