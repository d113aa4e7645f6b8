"""Scalar expressions: what one element of a tensor is, in terms of loads from other tensors.

They are pure and interned, so they form a DAG in which a shared value is computed once. Half-precision values travel
as float32; only loads, stores and casts know the narrow types.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np
from onnx_ir import DataType

from hexopt.expr import size as sizes
from hexopt.expr.interning import intern
from hexopt.expr.size import Atom, Call, Size, Symbol, Symbolic, Variable

S = TypeVar("S", bound="Scalar")

HALVES = (DataType.FLOAT16, DataType.BFLOAT16)
INTEGERS = tuple(DataType[f"{sign}INT{bits}"] for sign in ("", "U") for bits in (8, 16, 32, 64))
TYPES = frozenset([DataType.BOOL, *INTEGERS, *HALVES, DataType.FLOAT, DataType.DOUBLE])
NIBBLES = (DataType.INT4, DataType.UINT4)  # two to a byte. Kernels read them, as bytes, and never write them.

_WIDENED = {**dict.fromkeys(HALVES, DataType.FLOAT), DataType.INT4: DataType.INT8, DataType.UINT4: DataType.UINT8}


def computed_as(dtype: DataType) -> DataType:
    return _WIDENED.get(dtype, dtype)


class Scalar:
    dtype: DataType

    @property
    def parts(self) -> tuple[Scalar | Size, ...]:
        """The expressions that this one is computed from."""
        return ()

    @property
    def inside(self) -> tuple[Scalar, ...]:
        """The expressions that it evaluates in a loop of its own."""
        return ()

    @property
    def variables(self) -> frozenset[Variable]:
        """The loop variables that the value depends on."""
        if "_variables" not in vars(self):
            found = (part.variables for part in self.parts if not isinstance(part, int))
            vars(self)["_variables"] = frozenset().union(*found)
        result: frozenset[Variable] = vars(self)["_variables"]
        return result

    def __add__(self, other: Operand) -> Scalar:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Scalar:
        return apply("subtract", self, other)

    def __rsub__(self, other: Operand) -> Scalar:
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Scalar:
        return apply("multiply", self, other)

    def __truediv__(self, other: Operand) -> Scalar:
        """Integers round toward zero."""
        return apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Scalar:
        return apply("divide", other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Scalar:
        return apply("negate", self)

    def __lt__(self, other: Operand) -> Scalar:
        return test("less", self, other)

    def __le__(self, other: Operand) -> Scalar:
        return test("less_equal", self, other)

    def __gt__(self, other: Operand) -> Scalar:
        return test("less", other, self)

    def __ge__(self, other: Operand) -> Scalar:
        return test("less_equal", other, self)

    def __and__(self, other: Scalar) -> Scalar:
        return apply("and", self, other)

    def __or__(self, other: Scalar) -> Scalar:
        return apply("or", self, other)

    def __invert__(self) -> Scalar:
        return test("not", self)

    def __bool__(self) -> bool:
        raise TypeError("a scalar has no value yet; branch with select()")


Operand: TypeAlias = Scalar | float


@dataclass(eq=False)
class Constant(Scalar):
    dtype: DataType
    value: float


@dataclass(eq=False)
class SizeValue(Scalar):
    """A size or an index, as an int64."""

    size: Symbolic
    dtype = DataType.INT64

    @property
    def parts(self) -> tuple[Size]:
        return (self.size,)


@dataclass(eq=False)
class Buffer:
    """A dense tensor in memory."""

    name: str
    dtype: DataType
    length: Size


@dataclass(eq=False)
class Load(Scalar):
    dtype: DataType
    buffer: Buffer
    offset: Size

    @property
    def parts(self) -> tuple[Size]:
        return (self.offset,)


@dataclass(eq=False)
class Apply(Scalar):
    """A primitive operation, by name."""

    dtype: DataType
    name: str
    operands: tuple[Scalar, ...]

    @property
    def parts(self) -> tuple[Scalar, ...]:
        return self.operands


class Branch(Apply):
    """A select whose sides have nothing in common, so that a kernel does well to evaluate only one."""


@dataclass(eq=False)
class Checked(Scalar):
    """`value` if `valid`. Otherwise the run fails with `complaint`, and until then the value is a harmless `spare`."""

    dtype: DataType
    value: Scalar
    valid: Scalar
    spare: Scalar
    complaint: str

    @property
    def parts(self) -> tuple[Scalar, ...]:
        return (self.value, self.valid, self.spare)


class DataIndex(Atom):
    """An index that is computed from data, and known to lie in `range(extent)`."""

    def __init__(self, value: Scalar, extent: Size) -> None:
        stand_in = Variable("index", extent)
        self.value, self.extent = value, extent
        self.order, self.bounds, self.depth = stand_in.order, stand_in.bounds, 0
        self.symbols = frozenset[Symbol]([DATA, *value.variables])


# Everything that is read from memory depends on this variable, so that it is never mistaken for host arithmetic.
DATA = Variable("data", 1)


def _make(kind: type[S], *fields: Hashable) -> S:
    return intern((kind, *fields), lambda: kind(*fields))


def constant(value: float, dtype: DataType) -> Scalar:
    return _constant(value, repr(value), dtype)


@functools.lru_cache(maxsize=1024)
def _constant(value: float, _spelling: str, dtype: DataType) -> Scalar:
    dtype = computed_as(dtype)
    with np.errstate(over="ignore"):
        exact = np.array(value).astype(dtype.numpy()).item()
    return intern((Constant, dtype, repr(exact)), lambda: Constant(dtype, exact))  # repr tells -0.0 from 0.0


def is_constant(value: Scalar, number: float) -> bool:
    return isinstance(value, Constant) and value.value == number


def from_size(size: Size) -> Scalar:
    return constant(size, DataType.INT64) if isinstance(size, int) else _make(SizeValue, size)


def as_index(value: Scalar, extent: Size) -> Size:
    """An integer that is known to lie in `range(extent)`, as an index."""
    if isinstance(value, Constant):
        return int(value.value)
    return intern((DataIndex, value, extent), lambda: DataIndex(value, extent))


def load(buffer: Buffer, offset: Size) -> Scalar:
    return _make(Load, computed_as(buffer.dtype), buffer, offset)


def _unify(operands: tuple[Operand, ...]) -> tuple[Scalar, ...]:
    """Python numbers take the type of the scalars beside them."""
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Scalar))
    return tuple(operand if isinstance(operand, Scalar) else constant(operand, dtype) for operand in operands)


def rebuilt(scalar: Apply | Checked, parts: tuple[Scalar, ...]) -> Scalar:
    """The same operation on other operands."""
    if isinstance(scalar, Apply):
        return _make(type(scalar), scalar.dtype, scalar.name, parts)
    return _make(Checked, scalar.dtype, *parts, scalar.complaint)


def apply(name: str, *operands: Operand) -> Scalar:
    """A primitive whose result has the type of its operands."""
    unified = _unify(operands)
    return _make(Apply, unified[0].dtype, name, unified)


def test(name: str, *operands: Operand) -> Scalar:
    """A primitive whose result is a bool."""
    return _make(Apply, DataType.BOOL, name, _unify(operands))


def select(condition: Scalar, then: Operand, otherwise: Operand) -> Scalar:
    """Both sides are evaluated, so both must be safe to evaluate."""
    sides = _unify((then, otherwise))
    if isinstance(condition, Constant):
        return sides[0] if condition.value else sides[1]
    return sides[0] if sides[0] is sides[1] else _make(Apply, sides[0].dtype, "select", (condition, *sides))


def branch(condition: Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
    """As `select`, for a condition that is the same for long runs of elements."""
    if isinstance(condition, Constant) or then is otherwise:
        return select(condition, then, otherwise)
    return _make(Branch, then.dtype, "select", (condition, then, otherwise))


def is_below(index: Size, limit: Size) -> Scalar:
    """`index < limit`, as a constant where that is proved."""
    if sizes.is_nonnegative(limit - 1 - index) or sizes.is_nonnegative(index - limit):
        return constant(not sizes.is_nonnegative(index - limit), DataType.BOOL)
    # `4 * i + lane < 8` is `i < 2`, which is one test for all the lanes of a vector.
    step = math.gcd(*(f for f in sizes.terms(index).values() if abs(f) > 1), *sizes.terms(limit).values())
    if step > 1 and len(sizes.variables(coarse := index // step)) < len(sizes.variables(index)):
        index, limit = coarse, limit // step
    return from_size(index) < from_size(limit)


def cast(value: Scalar, dtype: DataType) -> Scalar:
    if dtype in HALVES:
        wide = cast(value, DataType.FLOAT)
        return wide if _is_held_by(dtype, wide) else apply(f"round_to_{dtype.name.lower()}", wide)
    if value.dtype == dtype:
        return value
    if isinstance(value, Constant) and (dtype.is_floating_point() or not value.dtype.is_floating_point()):
        return constant(value.value, dtype)
    return _make(Apply, dtype, "cast", (value,))


def _is_held_by(half: DataType, value: Scalar) -> bool:
    """Whether rounding is sure to leave a value as it is, so that a copy of halves stays a copy."""
    match value:
        case Load():
            return value.buffer.dtype == half
        case Constant():
            return value.value == 0
        case Apply(name="select", operands=(_, then, otherwise)):
            return _is_held_by(half, then) and _is_held_by(half, otherwise)
    return isinstance(value, Apply) and value.name == f"round_to_{half.name.lower()}"


def checked(value: Scalar, valid: Scalar, spare: float, complaint: str) -> Scalar:
    return _make(Checked, value.dtype, value, valid, constant(spare, value.dtype), complaint)


def finite_range(dtype: DataType) -> tuple[float, float]:
    if dtype.is_floating_point():
        return float(dtype.min), float(dtype.max)
    return (0, 1) if dtype == DataType.BOOL else (int(dtype.min), int(dtype.max))


def neutral(combine: str, dtype: DataType) -> Scalar:
    """The value that a reduction starts from."""
    if combine in ("add", "multiply"):
        return constant(combine == "multiply", dtype)
    if dtype.is_floating_point():
        return constant(-math.inf if combine == "maximum" else math.inf, dtype)
    lowest, highest = finite_range(dtype)
    return constant(lowest if combine == "maximum" else highest, dtype)


def walk(*roots: Scalar, loops: bool = True, branches: bool = True) -> Iterator[Scalar]:
    """Each scalar under the roots once, also those inside indices and, unless told not to, anchors and branches."""
    seen: set[Scalar | Size] = set()
    pending: list[Scalar | Size] = [*reversed(roots)]
    while pending:
        if (part := pending.pop()) in seen:
            continue
        seen.add(part)
        if isinstance(part, Scalar):
            yield part
            parts = part.parts if branches or not isinstance(part, Branch) else part.parts[:1]
            pending.extend(reversed((*parts, *part.inside) if loops else parts))
        elif isinstance(part, DataIndex):
            pending.append(part.value)
        elif isinstance(part, Call):
            pending.extend(part.operands)
        elif DATA in sizes.variables(part):
            pending.extend(atom for monomial in sizes.terms(part) for atom in monomial)
