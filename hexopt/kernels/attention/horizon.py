"""Causal masks: proves from index arithmetic that a row's scores are hopelessly low from some key on."""

import functools
import math
import operator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from onnx_ir import DataType

from hexopt.expr.facts import Facts, at_least
from hexopt.expr.scalar import DATA, Apply, Checked, Constant, Scalar, SizeValue, walk
from hexopt.expr.size import Size, Symbol, substitute, terms, variables
from hexopt.kernels.attention.pattern import Attention

Interval: TypeAlias = tuple[float, float]  # of a value that is never NaN

TAME = 1024.0  # where a mask is added to the scores, it hides keys as long as they and the queries stay below this
_HOPELESS = -1000.0  # the kernel checks that the ceiling is low enough; above this it would seldom be
_LARGEST_FACTOR = 2**31  # so that arithmetic on sizes does not differ from int64's, which wraps around
_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


@dataclass(frozen=True)
class Horizon:
    first_hidden: Size  # key, for each row
    ceiling: float  # of the scores from there on
    needs_tame: bool  # whether the ceiling holds only for tame queries and keys


def horizon_of(attention: Attention, depth: int, facts: Facts) -> Horizon | None:
    """`depth` is at least the size of a key."""
    score, reach = attention.weight.score, 2 * depth * TAME**2 * abs(attention.scale)
    if attention.weight.factor is not None:
        return None
    for comparison in walk(score, loops=False):
        if not (found := _turning_point(comparison, attention.key)) or _hides_a_check(attention, found[0], facts):
            continue
        first_hidden, truth = found
        for needs_tame in (False, True):
            known = {comparison: (truth, truth)} | ({attention.dot: (-reach, reach)} if needs_tame else {})
            if (interval := _interval(score, known)) and interval[1] < _HOPELESS:
                return Horizon(first_hidden, interval[1], needs_tame)
    return None


def _turning_point(comparison: Scalar, key: Size) -> tuple[Size, float] | None:
    """The key from which on a comparison of indices no longer changes, and its value there."""
    if not isinstance(comparison, Apply) or comparison.name not in ("less", "less_equal"):
        return None
    low, high = map(_as_index, comparison.operands)
    if low is None or high is None or key not in variables(slack := high - low - int(comparison.name == "less")):
        return None
    if key not in variables(slack + key):
        return slack + key + 1, 0
    return None if key in variables(slack - key) else (key - slack, 1)


def _as_index(value: Scalar) -> Size | None:
    size: Size | None = None
    match value:
        case SizeValue() if DATA not in value.variables:
            size = value.size
        case Constant(dtype=DataType.INT64):
            size = int(value.value)
        case Apply(dtype=DataType.INT64, name=name, operands=(a, b)) if name in _ARITHMETIC:
            parts = _as_index(a), _as_index(b)
            size = None if None in parts else _ARITHMETIC[name](*parts)
    return None if size is None or any(abs(factor) > _LARGEST_FACTOR for factor in terms(size).values()) else size


def _hides_a_check(attention: Attention, first_hidden: Size, facts: Facts) -> bool:
    """Whether skipping keys could leave an index that is out of range unreported."""
    row, key = attention.row, attention.key
    checks = [part for part in walk(attention.weight.score, loops=False) if isinstance(part, Checked)]
    checks = [check for check in checks if key in check.variables]
    if not checks and not any(isinstance(part, Checked) for part in walk(attention.keys.sample)):
        return False
    last = substitute(first_hidden, {row: attention.rows - 1}) if isinstance(row, Symbol) else first_hidden
    if variables(last) or any(row in check.variables for check in checks):
        return True
    return not facts.decide(at_least(last, attention.mix.depth))


def _interval(root: Scalar, known: dict[Scalar, Interval]) -> Interval | None:
    """Bounds on a value as the kernel computes it. A bool is 0 or 1. None if it may be anything, or NaN."""

    @functools.cache
    def visit(part: Scalar) -> Interval | None:
        return known.get(part) or derive(part) or ((0, 1) if part.dtype == DataType.BOOL else None)

    def derive(part: Scalar) -> Interval | None:
        if isinstance(part, Constant):
            return None if math.isnan(part.value) else (part.value, part.value)
        if not isinstance(part, Apply) or (part.dtype.is_integer() and part.name not in ("select", "cast")):
            return None
        match part.name, list(map(visit, part.operands)):
            case "select", [(low, high), then, otherwise] if low == high:
                return then if low else otherwise
            case "select", [_, (a, b), (c, d)]:
                return min(a, c), max(b, d)
            case "and" | "minimum", [(a, b), (c, d)]:
                return min(a, c), min(b, d)
            case "or" | "maximum", [(a, b), (c, d)]:
                return max(a, c), max(b, d)
            case "not", [(low, high)]:
                return 1 - high, 1 - low
            case "equal", [(a, b), (c, d)] if a == b and c == d:
                return a == c, a == c
            case "cast", [(low, high)] if {low, high} <= {0, 1} and (low == high or part.dtype == DataType.FLOAT):
                return low, high
            case "round_to_bfloat16", [(low, high)]:
                return tuple(np.array([low, high], np.float32).astype(DataType.BFLOAT16.numpy()).astype(float))
            case "tanh", [(_, _)]:
                return -1, 1
            case name, [(a, b), (c, d)] if part.dtype == DataType.FLOAT:
                return _corners(name, (a, b), (c, d))
        return None

    return visit(root)


def _corners(name: str, left: Interval, right: Interval) -> Interval | None:
    """Rounded arithmetic is monotonic, so its extremes are at the corners. So is any NaN, but for a zero inside."""
    has_zero = [low <= 0 <= high for low, high in (left, right)]
    if name == "multiply" and any(has_zero) and not all(map(math.isfinite, (*left, *right))):
        return None
    function = operator.truediv if name == "divide" and not has_zero[1] else _ARITHMETIC.get(name)
    if function is None:
        return None
    with np.errstate(all="ignore"):
        corners = function(np.array(left, np.float32)[:, None], np.array(right, np.float32))
    return None if np.isnan(corners).any() else (float(corners.min()), float(corners.max()))
