"""Attention. The core is raised first; other rules then move the repeated heads, the cache and the split into it.

ONNX Runtime's kernel refuses an empty batch or sequence, so these rules take a dynamic one to be at least 1.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from onnx_ir import DataType, Value

from hexopt.expr.index import Shape
from hexopt.graph.edit import is_unshared
from hexopt.passes.composites import masks
from hexopt.passes.composites.formulas import FLOATS, operands, source
from hexopt.passes.composites.heads import joined_heads, split_heads
from hexopt.passes.composites.views import Views, scaling
from hexopt.passes.opset.convert import KERNEL_ENDS
from hexopt.rewrite import AnyOf, Builder, Exactly, Maybe, Together, op, rule

_SHARED = "the scores or the weights are also read elsewhere"

_SOFTMAX = op.Softmax("scores", axis="axis").named("softmax")
_GUARDED = op.Where(op.IsNaN(_SOFTMAX).named("guard").unshared(), Exactly(0), _SOFTMAX)
_WEIGHTS = AnyOf(_SOFTMAX.unshared(), _GUARDED.unshared())


@rule(
    op.MatMul(AnyOf(_WEIGHTS, op.Cast(_WEIGHTS, to=int(DataType.FLOAT16)).unshared()), "v"),
    opset=23,
    target="onnx",
)
def raise_attention(build: Builder, scores: Value, softmax: Value, guard: Value | None, axis: int, v: Value) -> Value:
    """softmax(scale * q @ k.T + mask) @ v is an Attention."""
    build.require(build.opset < KERNEL_ENDS["Attention"], "ONNX Runtime cannot run the operator at this opset")
    dtype, shape = build.dtype(v), build.shape(build.result)
    rank = len(shape)
    build.require(dtype in FLOATS and rank in (3, 4), "it is not a batch of float32 or float16 matrices")
    build.require(len(build.shape(scores)) == rank and axis % rank == rank - 1, "the softmax is not over the keys")
    build.require(guard is None or (len(softmax.consumers()) == 2 and not softmax.is_graph_output()), _SHARED)
    if widened := build.dtype(scores) != dtype:
        build.require(build.dtype(scores) == DataType.FLOAT and is_unshared(scores), "the softmax is not in float32")
        scores = source(scores, "Cast") or build.decline("the scores are computed in another type than the values")
    build.require(build.dtype(scores) == dtype, "the scores are computed in another type than the values")

    # Heads that are folded into the batch for the products are taken out of it for a mask that has no axis for them.
    unfolded = _regrouped(build, scores)
    scores, mask = masks.unmasked(build, unfolded or scores)
    if unfolded:
        scores = _regrouped(build, scores) or build.decline("the scores are reshaped")
    scores, scale, softcap = _uncapped(scores)
    q, k, product_scale = _queries_and_keys(build, scores)
    _require_fit(build, q, k, v)
    if unfolded:
        q, k, v = _unfolded(build, (q, k, v), build.shape(unfolded)[:-2])
    parameters = {} if mask is None else masks.as_operands(build, mask, q, k, guarded=guard is not None)
    if len(build.shape(q)) == 3:
        parameters |= {"q_num_heads": 1, "kv_num_heads": 1}
        if isinstance(added := parameters.get("attn_mask"), Value) and len(build.shape(added)) == 3:
            parameters["attn_mask"] = build.Unsqueeze(added, axes=[1])
    scale, precision = _attribute(build, scale * product_scale), int(DataType.FLOAT) if widened else None
    y = build.Attention(q, k, v, scale=scale, softcap=softcap, softmax_precision=precision, **parameters)
    return _folded(build, y, q, v) if unfolded else y


@rule(op.Attention("q", "k", "v", q_num_heads=1, kv_num_heads=1).any_attributes(), opset=23, target="onnx")
def unfold_attention_heads(build: Builder, q: Value, k: Value, v: Value) -> Value:
    """Heads that were folded into the batch get their own axis back, so that their split can be absorbed."""
    apart = source(q, "Reshape") or build.decline("the queries are not reshaped")
    build.require(len(build.shape(q)) == 3 and build.shape(apart)[2:] == build.shape(q)[1:], "no heads are folded")
    build.require(build.shape(apart)[1] != 1, "there is only one head")
    q, k, v = _unfolded(build, (q, k, v), build.shape(apart)[:2])
    return _folded(build, build.like(build.result, q, k, v, q_num_heads=None, kv_num_heads=None), q, v)


_ATTENTION = op.Attention("q", "k", "v", Maybe("mask")).any_attributes()


@rule(_ATTENTION, opset=23, target="onnx")
def absorb_repeated_heads(build: Builder, q: Value, k: Value, v: Value, mask: Value | None) -> Value:
    """Attention shares a head of keys and values among several of queries, so they need not be repeated."""
    views, heads = _views(build, q, k), build.shape(k)[1]
    if not isinstance(heads, int) or not all(source(source(x, "Reshape") or x, "Expand", "Tile") for x in (k, v)):
        build.decline("the keys and the values are not both repeated")

    def once(x: Value, times: int) -> tuple[Value, float] | None:
        batch, _, length, size = build.shape(x)
        return views.origin(x, (batch, heads // times, length, size), lambda b, h, s, d: (b, h // times, s, d))

    for times in range(heads, 1, -1):
        if heads % times == 0 and (keys := once(k, times)) and (values := once(v, times)):
            return build.like(build.result, q, keys[0], values[0], mask, kv_num_heads=None)
    return build.decline("the keys and the values are not repeated alike, each head next to its copies")


_WINDOWS = ("left_window_size", "right_window_size")
_KEYS = op.Concat("past_k", "new_k", axis="k_axis").named("k")
_VALUES = op.Concat("past_v", "new_v", axis="v_axis").named("v")


@rule(
    Together(op.Attention("q", _KEYS, _VALUES, Maybe("mask")).any_attributes(), _KEYS, _VALUES),
    opset=23,
    target="onnx",
)
def absorb_kv_cache(
    build: Builder,
    q: Value,
    mask: Value | None,
    past_k: Value,
    past_v: Value,
    new_k: Value,
    new_v: Value,
    k_axis: int,
    v_axis: int,
) -> Sequence[Value]:
    """Attention itself appends the new keys and values to the past ones."""
    build.require(len(build.shape(q)) == 4 and k_axis % 4 == v_axis % 4 == 2, "they are not joined along the sequence")
    is_windowed = any(build.parameter(build.result, name) not in (None, -1) for name in _WINDOWS)
    build.require(not is_windowed and not build.parameter(build.result, "is_causal"), "a cache would shift the mask")
    build.require(build.shape(new_k)[2] == build.shape(new_v)[2], "the keys and the values may be cut differently")
    build.require(build.shape(new_k)[2] == build.shape(q)[2], "there may be no new keys, which the operator refuses")
    return _attention(build, q, new_k, new_v, mask, past_k, past_v)


_CACHED = op.Attention("q", "k", "v", Maybe("mask"), "past_k", "past_v").any_attributes().all_outputs("outputs")


@rule(_ATTENTION, Together(_CACHED, _CACHED, _CACHED), opset=23, target="onnx")
def absorb_head_split(
    build: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    past_k: Value | None,
    past_v: Value | None,
    outputs: Sequence[Value] | None,
) -> Sequence[Value]:
    """Attention splits and joins the heads itself, if it is given them side by side."""
    build.require(outputs in (None, tuple(build.results)), "it has other outputs than the present keys and values")
    views, complaint = _views(build, q, k), "not all heads are split from one axis"
    (_, heads, _, size), (_, kv_heads, _, v_size) = build.shape(q), build.shape(v)
    v, _ = joined_heads(build, views, v) or build.decline(complaint)
    k, k_scale = joined_heads(build, views, k, scaled=past_k is None) or build.decline(complaint)
    q, q_scale = joined_heads(build, views, q, scaled=True) or build.decline(complaint)
    assert isinstance(size, int)
    scale = _attribute(build, (build.parameter(build.result, "scale") or 1 / math.sqrt(size)) * q_scale * k_scale)
    y, *present = _attention(
        build, q, k, v, mask, past_k, past_v, scale=scale, q_num_heads=heads, kv_num_heads=kv_heads
    )
    return [split_heads(build, y, heads, v_size), *present]


def _regrouped(build: Builder, scores: Value) -> Value | None:
    """The same matrices, before a Reshape that joined or parted the batch and the heads."""
    before = source(scores, "Reshape") if is_unshared(scores) else None
    ranks = before and {len(build.shape(before)), len(build.shape(scores))}
    return before if before and ranks == {3, 4} and build.shape(before)[-2:] == build.shape(scores)[-2:] else None


def _unfolded(build: Builder, tensors: Sequence[Value], leading: Shape) -> Iterator[Value]:
    """The [batch, head, sequence, size] tensors that those of shape [batch * head, sequence, size] were made from."""
    build.require(len(leading) == 2, "the heads have their own axis already")
    views = Views(build, [*leading, *(size for x in tensors for size in build.shape(x)[1:])])
    for x in tensors:
        # The two indices address the same element, whichever way the first is divided between them.
        found = views.origin(x, (*leading, *build.shape(x)[1:]), lambda i, s, d: (0, i, s, d))
        yield (found or build.decline("the heads were never apart"))[0]


def _folded(build: Builder, y: Value, q: Value, v: Value) -> Value:
    return build.Reshape(y, build.Concat([-1], build.Shape(q, start=2, end=3), build.Shape(v, start=3), axis=0))


def _uncapped(scores: Value) -> tuple[Value, float, float | None]:
    """The s, scale and cap for which `scores` is cap * tanh(scale * s / cap). Without a tanh, the cap is None."""
    steps = list(_scalings(scores))
    gate, cap = steps[-1]
    if (inner := source(gate, "Tanh")) is None or not all(is_unshared(step) for step, _ in steps):
        return scores, 1.0, None
    return inner, cap, cap


def _queries_and_keys(build: Builder, scores: Value) -> tuple[Value, Value, float]:
    """The q, k and scale for which `scores` is scale * q @ k.T."""
    steps = list(_scalings(scores))
    product, scale = steps[-1]
    build.require(source(product, "MatMul"), "the scores are not a scaled and masked matrix product")
    build.require(all(is_unshared(step) for step, _ in steps), _SHARED)
    (q, q_scale), (turned, k_scale) = (list(_scalings(each))[-1] for each in operands(product))
    rank = len(build.shape(build.result))
    build.require(len(build.shape(q)) == len(build.shape(turned)) == rank, "the queries or keys have another rank")
    k = build.Transpose(turned, perm=[*range(rank - 2), rank - 1, rank - 2])
    views = Views(build, build.shape(q) + build.shape(k))
    k, earlier_scale = views.origin(k, build.shape(k), lambda *index: index, scaled=True) or (k, 1.0)
    return q, k, scale * q_scale * k_scale * earlier_scale


def _scalings(value: Value) -> Iterator[tuple[Value, float]]:
    """`value`, then each tensor that it is a multiple of, with the factor."""
    step: tuple[Value, float] | None = (value, 1.0)
    while step is not None:
        yield step
        step = (inner := scaling(step[0])) and (inner[0], step[1] * inner[1])


def _require_fit(build: Builder, q: Value, k: Value, v: Value) -> None:
    """MatMul and Add broadcast in ways that the operator does not."""
    queries, keys, values = map(build.shape, (q, k, v))
    build.require(0 not in (*queries, *keys, *values), "an operand is empty")
    build.require(keys[:-2] == values[:-2] and keys[0] == queries[0], "the operands may differ in batch size")
    build.require(keys[1:-2] in (queries[1:-2], (1,)), "the queries and the keys may differ in their heads")
    build.require(keys[-2] == values[-2], "the keys and the values may differ in number")
    build.require(build.shape(build.result)[:-1] == queries[:-1], "the mask may add queries")


def _attribute(build: Builder, scale: float) -> float:
    build.require(DataType.FLOAT.tiny < scale < DataType.FLOAT.max, "the scale does not fit float32")
    return scale


def _views(build: Builder, q: Value, k: Value) -> Views:
    build.require(len(build.shape(q)) == 4, "the heads are side by side already")
    return Views(build, build.shape(q) + build.shape(k))


def _attention(build: Builder, *inputs: Value | None, **changes: Any) -> Sequence[Value]:
    """A node like the matched one, with an output for each root."""
    matched = build.result.producer()
    assert matched is not None
    return build.node("Attention", *inputs, outputs=len(build.results), **{**matched.attributes, **changes})
