"""Attention masks, in the form in which the operator gives what the longhand does.

The two differ where a whole row is masked. Softmax gives NaN for a row of -inf, and equal weights for a row of the
lowest float, in which the scores are lost. The operator gives zeros for the first, and in ONNX Runtime for both.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from onnx_ir import DataType, Value

from hexopt.expr.size import Size, Symbol
from hexopt.graph.constants import constant_of
from hexopt.graph.edit import is_unshared
from hexopt.passes.composites.elements import as_number, written_out
from hexopt.passes.composites.formulas import is_filled_with, number, operands, source
from hexopt.passes.composites.heads import expanded
from hexopt.passes.composites.views import Views, any_index, scaling
from hexopt.passes.families import RESHAPES
from hexopt.rewrite import Builder

# In float32, a key with this much taken off its score has no weight beside any key whose score still has a fraction.
_EXCLUDING = -1e9
# In float32, no such score survives being added to this.
_ABSORBING = -1e30
# In float16, a score keeps its precision when less than this is added to it.
_HARMLESS_IN_FLOAT16 = 4

_SPELLED_WITH = (
    *RESHAPES,
    *("Concat", "Expand", "Gather", "Slice", "Tile", "Transpose", "Trilu"),
    *("Add", "Cast", "Mul", "Neg", "Sub", "Where"),
)
_MOST_STEPS = 64
_MOST_SCORE_STEPS = 7


def unmasked(build: Builder, scores: Value, outermost: bool = True) -> tuple[Value, Value | None]:
    """The scores before any mask, and what to add to them in its place."""
    if source(scores, "Add") and is_unshared(scores):
        for inner, added in (operands(scores), operands(scores)[::-1]):
            if _leads_to_product(inner):
                plain, mask = unmasked(build, inner, outermost=False)
                return plain, added if mask is None else build.Add(mask, added)
    if source(scores, "Where") and is_unshared(scores):
        condition, *sides = operands(scores)
        for step, (inner, fill) in ((1, sides), (-1, sides[::-1])):
            if (filler := number(fill)) is not None:
                plain, mask = unmasked(build, inner, outermost=False)
                dtype = build.dtype(scores)
                filler = _as_added(build, filler, condition, kept=step == 1, alone=outermost and mask is None)
                chosen = [mask or build.constant(0, dtype), build.constant(filler, dtype)]
                return plain, build.Where(condition, *chosen[::step])
    return scores, None


def as_operands(build: Builder, mask: Value, q: Value, k: Value, guarded: bool) -> dict[str, Value | int]:
    """The parameters of an Attention node for this mask. `guarded` says that NaN weights were replaced by 0."""
    queries, keys = build.shape(q)[-2], build.shape(k)[-2]
    if is_filled_with(build, mask, 0):
        return {}
    if queries == keys != 1 and _is_causal(build, mask, keys):
        return {"is_causal": 1}
    if (contents := _contents(build, mask)) is None:
        levels = list(_magnitudes(build, mask))
    else:
        levels = np.unique(-np.atleast_1d(contents).max(axis=-1)).tolist()
    rank = len(build.shape(q))
    is_per_head = rank == 4 and build.shape(q)[1] != 1 and build.shape(mask)[-3:-1] == build.shape(q)[1:3]
    is_costly = is_per_head and len(mask.consumers()) <= 1 and not guarded and any(map(math.isnan, levels))
    build.require(not is_costly, "searching a mask of this size for masked rows costs more than the operator saves")
    mask = _keep_masked_rows(build, mask, levels, guarded)
    # ONNX Runtime broadcasts a mask over the batch and the heads only.
    views = Views(build, build.shape(q) + build.shape(k))
    return {"attn_mask": expanded(build, views, mask, [(q, rank - 2), (k, rank - 2)])}


def _keep_masked_rows(build: Builder, mask: Value, levels: Sequence[float], guarded: bool) -> Value:
    """`levels` say how far below 0 a whole row may lie; NaN stands for any distance."""
    dtype = build.dtype(mask)
    may_be_void = not all(map(math.isfinite, levels))

    def may_sink(depth: float) -> bool:
        return any(math.isnan(level) or depth <= level < math.inf for level in levels)

    def peaks() -> Value:
        return build.ReduceMax(mask, axes=[-1]) if build.shape(mask) else mask

    if dtype == DataType.FLOAT16 and may_sink(_HARMLESS_IN_FLOAT16):
        # ONNX Runtime adds the longhand's mask in float32, where the scores survive it, and the operator's in float16.
        shift = build.Max(peaks(), build.constant(dtype.min, dtype)) if guarded and may_be_void else peaks()
        return build.Sub(mask, shift)
    if may_sink(float(dtype.max) / 2):
        mask = build.Mul(mask, build.constant(1 - float(dtype.eps) / 2, dtype))  # the next float up; 0 and -inf stay
    if may_be_void and not guarded:
        mask = build.Add(mask, build.Mul(peaks(), build.constant(0, dtype)))  # -inf * 0 is NaN
    return mask


def _leads_to_product(value: Value, depth: int = _MOST_SCORE_STEPS) -> bool:
    """Whether this operand of a sum is the scores, as opposed to the mask."""
    if not is_unshared(value) or not depth:
        return False
    if source(value, "Add", "Reshape", "Tanh", "Where") or scaling(value):
        return any(_leads_to_product(each, depth - 1) for each in operands(value))
    return source(value, "MatMul") is not None


def _as_added(build: Builder, filler: float, condition: Value, kept: bool, alone: bool) -> float:
    """A number that, added to a score, has the effect that putting `filler` in its place has."""
    dtype = build.dtype(build.result)
    if filler == -math.inf or (dtype == DataType.FLOAT and filler <= _ABSORBING):
        return filler
    build.require(alone and _excludes(filler, dtype), f"scores that are replaced by {filler} may still count")
    if dtype == DataType.FLOAT:
        return _ABSORBING
    build.require((np.atleast_1d(build.array(condition)) == kept).any(axis=-1).all(), "a whole row is masked")
    return -math.inf


def _excludes(entry: float, dtype: DataType) -> bool:
    return entry <= max(_EXCLUDING, float(dtype.min))


def _contents(build: Builder, mask: Value) -> np.ndarray | None:
    if source(mask, "Where") and all(constant_of(each) is not None for each in operands(mask)):
        return np.where(*map(build.array, operands(mask)))
    return None if constant_of(mask) is None else build.array(mask)


def _is_causal(build: Builder, mask: Value, length: Size) -> bool:
    """Only for a square: runtimes have disagreed on how to align other triangles."""
    dtype, shape = build.dtype(mask), build.shape(mask)
    if shape[-2:] != (length, length):
        return False
    if (contents := _contents(build, mask)) is not None:
        later = ~np.tri(contents.shape[-1], dtype=bool)
        return not contents[..., ~later].any() and _excludes(float(contents[..., later].max()), dtype)
    entries, outer = written_out(build, mask), any_index(shape[:-2])
    first, distance = Symbol("first"), Symbol("distance")
    seen = as_number(entries.at((*outer, first + distance, first)))
    hidden = as_number(entries.at((*outer, first, first + distance + 1)))
    return seen == 0 and hidden is not None and _excludes(hidden, dtype)


def _magnitudes(build: Builder, mask: Value) -> Iterator[float]:
    """The magnitudes of the floats that a mask is spelled with: each constant's largest, and NaN for an unknown one."""
    pending = [mask]
    for _ in range(_MOST_STEPS):
        if not pending:
            return
        value = pending.pop()
        if (info := build.analysis.get(value)) is not None and not info.dtype.is_floating_point():
            continue
        fill = build.parameter(value, "value") if source(value, "ConstantOfShape") else constant_of(value)
        if fill is not None:
            magnitudes = np.abs(fill.numpy())
            yield float(magnitudes.max(initial=0))
            yield float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))
        elif source(value, *_SPELLED_WITH):
            pending += operands(value)
        else:
            yield math.nan
    yield math.nan
