"""Attention and rotary embeddings, in longhand. A schedule finds the products and the softmax in the expressions."""

import functools
import math
from collections.abc import Callable

from onnx_ir import DataType

from hexopt.expr import scalar
from hexopt.expr.facts import ShapeError, at_least, divisible, equal
from hexopt.expr.index import Index
from hexopt.expr.scalar import Scalar, from_size, select
from hexopt.expr.size import Size, maximum
from hexopt.ops.contraction import matmul
from hexopt.ops.elementwise import cast, real
from hexopt.ops.gather import checked_length, position_on
from hexopt.ops.halves import retyped, sources_of
from hexopt.ops.movement import concat, transpose
from hexopt.ops.normalization import softmax
from hexopt.ops.padding import bordered
from hexopt.ops.registry import operator
from hexopt.ops.tensor import Tensor, Unsupported, pointwise

_HEADS_FIRST = (0, 2, 1, 3)


def _split_heads(x: Tensor, heads: int | None) -> Tensor:
    """`x` as [batch, head, sequence, size]."""
    if x.rank == 4:
        return x
    if x.rank != 3 or heads is None or heads < 1:
        raise ShapeError("an operand needs four axes, or three and a number of heads")
    x.facts.require(divisible(x.shape[2], heads), "shape {} cannot be split into {} heads", x.shape, heads)
    return transpose(x.reshape((*x.shape[:2], heads, x.shape[2] // heads)), perm=_HEADS_FIRST)


def _join_heads(x: Tensor) -> Tensor:
    batch, heads, length, size = x.shape
    return transpose(x, perm=_HEADS_FIRST).reshape((batch, length, heads * size))


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    """Keys or values, with each head repeated for the neighbouring heads of queries that share it."""
    heads, shared = q.shape[1], maximum(x.shape[1], 1)
    for condition in (equal(x.shape[0], q.shape[0]), equal(heads // shared * x.shape[1], heads)):
        x.facts.require(condition, "queries {} cannot attend to {}", q.shape, x.shape)
    if x.facts.decide(equal(heads, x.shape[1])):
        return x
    group = maximum(heads // shared, 1)
    return x.view((*q.shape[:2], *x.shape[2:]), lambda index: (index[0], index[1] // group, *index[2:]))


def _scores(q: Tensor, k: Tensor, scale: float | None) -> Tensor:
    size = q.shape[3]
    if scale is None and isinstance(size, int) and size:
        scale = 1 / math.sqrt(size)
    factor = 1 / real("sqrt", scalar.cast(from_size(size), scalar.computed_as(q.dtype))) if scale is None else scale
    return pointwise(lambda product: product * factor, matmul(q, transpose(k, perm=(0, 1, 3, 2))))


def _masked(scores: Tensor, mask: Tensor, *, exact: bool) -> Tensor:
    """Unless the sums themselves are wanted, the lowest float hides a key outright, as in ONNX Runtime's kernel."""
    facts, keys, is_bool = scores.facts, scores.shape[3], mask.dtype == DataType.BOOL
    if mask.dtype.is_integer() or not mask.rank or (mask.shape[-1] == 1 and not facts.decide(equal(keys, 1))):
        raise Unsupported("a mask of integers, or without an axis of keys")
    facts.require(at_least(keys, mask.shape[-1]), "mask {} is longer than the {} keys", mask.shape, keys)
    if not facts.decide(equal(keys, mask.shape[-1])):
        hidden = scalar.constant(False if is_bool else -math.inf, mask.dtype)
        mask = bordered(mask, {mask.rank - 1: (0, keys - mask.shape[-1])}, lambda: hidden)
    mask = mask.broadcast_to(scores.shape)
    if is_bool:
        return pointwise(lambda score, shown: select(shown, score, -math.inf), scores, mask)
    if mask.dtype != scores.dtype:
        mask = cast(mask, to=scores.dtype)
    # There is no such kernel for the other types.
    if not exact and scores.dtype in (DataType.FLOAT, DataType.FLOAT16):
        mask = pointwise(lambda bias: select(bias <= float(scores.dtype.min), -math.inf, bias), mask)
    return pointwise(Scalar.__add__, scores, mask)


def _windowed(scores: Tensor, past: Size, lengths: Tensor | None, left: int, right: int) -> Tensor:
    """Hides keys that are padding, or more than `left` before a query or `right` after it. -1 is no limit."""
    batch, _, queries, keys = scores.shape
    if lengths is not None:
        scores.facts.require(equal(lengths.length, batch), "{} lengths for a batch of {}", lengths.length, batch)

    def element(index: Index) -> Scalar:
        query, key, tests = from_size(index[2] + past), from_size(index[3]), []
        if lengths is not None:
            length = checked_length(lengths.flat(index[0]), keys)
            query, tests = from_size(index[2] - queries) + length, [key < length]
        tests += [query - key <= left] if left >= 0 else []
        tests += [key - query <= right if right else key <= query] if right >= 0 else []
        return select(functools.reduce(Scalar.__and__, tests), scores.at(index), -math.inf)

    return scores if lengths is None and left < 0 and right < 0 else scores.like(scores.shape, element)


@operator("Attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    past_k: Tensor | None,
    past_v: Tensor | None,
    lengths: Tensor | None,
    *,
    is_causal: int,
    kv_num_heads: int | None,
    left_window_size: int | None,
    q_num_heads: int | None,
    qk_matmul_output_mode: int,
    right_window_size: int | None,
    scale: float | None,
    softcap: float,
    softmax_precision: int | None,
    outputs: int,
) -> list[Tensor]:
    """The softmax is computed as all arithmetic is, in at least float32, whatever `softmax_precision` says.

    If that is the half type which float32 queries, keys and values were cast from, both products are of that type.
    """
    if not q.rank == k.rank == v.rank or (past_k is None) != (past_v is None):
        raise ShapeError("the queries, keys and values differ in rank, or only one of the last two has a past")
    if v.dtype != q.dtype or (lengths and past_k) or softcap < 0 or qk_matmul_output_mode not in range(4):
        raise Unsupported("values of another type, lengths beside a past, a negative cap or an unknown mode")
    dtype, halves = q.dtype, sources_of(q, k, v)
    if halves and halves[0].dtype == softmax_precision and past_k is None:
        q, k, v = halves
    finish: Callable[[Tensor], Tensor] = _join_heads if q.rank == 3 else lambda y: y
    q, k, v = _split_heads(q, q_num_heads), _split_heads(k, kv_num_heads), _split_heads(v, kv_num_heads)
    if past_k and past_v:
        k, v = concat(past_k, k, axis=2), concat(past_v, v, axis=2)
    left, right = (-1 if size is None else size for size in (left_window_size, right_window_size))

    def hide(scores: Tensor, *, exact: bool) -> Tensor:
        scores = scores if mask is None else _masked(scores, mask, exact=exact)
        return _windowed(scores, past_k.shape[2] if past_k else 0, lengths, left, 0 if is_causal else right)

    scores = retyped(_scores(q, _for_each_head(k, q), scale), dtype)
    capped = pointwise(lambda score: real("tanh", score / softcap) * softcap, scores) if softcap else scores
    weights = softmax(hide(capped, exact=False), [3], guarded=bool(mask or lengths or left >= 0))
    shown = (scores, capped, hide(capped, exact=True), weights)[qk_matmul_output_mode]
    mixed = finish(matmul(retyped(weights, v.dtype), _for_each_head(v, q)))
    return [retyped(each, dtype) for each in (mixed, k, v, shown)][:outputs]


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None,
    *,
    interleaved: int,
    num_heads: int | None,
    rotary_embedding_dim: int,
) -> Tensor:
    heads = _split_heads(x, num_heads)
    batch, _, length, size = heads.shape
    turned = rotary_embedding_dim or size
    half = turned // 2

    def for_each_token(table: Tensor) -> Tensor:
        if table.rank != (3 if positions is None else 2):
            raise ShapeError("a table needs two axes beside positions, and three without")
        for condition in (equal(2 * table.shape[-1], turned), at_least(size, turned)):
            x.facts.require(condition, "a table of shape {} cannot turn heads of size {}", table.shape, size)
        if positions is None:
            return table.broadcast_to((batch, length, table.shape[2]))
        rows = positions.broadcast_to((batch, length))
        return table.view(
            (batch, length, table.shape[1]),
            lambda index: (position_on(table, 0, rows.at(index[:2]), from_end=False), index[2]),
        )

    cosines, sines = for_each_token(cos), for_each_token(sin)

    def element(index: Index) -> Scalar:
        place = index[3] % turned
        pair, is_second = (place // 2, place % 2) if interleaved else (place % half, place // half)
        other = heads.at((*index[:3], 2 * pair + 1 - is_second if interleaved else (1 - is_second) * half + pair))
        angle = (index[0], index[2], pair)
        other = select(scalar.is_below(is_second, 1), -other, other)
        rotated = heads.at(index) * cosines.at(angle) + other * sines.at(angle)
        return select(scalar.is_below(index[3], turned), rotated, heads.at(index))

    result = heads.like(heads.shape, element)
    return _join_heads(result) if x.rank == 3 else result
