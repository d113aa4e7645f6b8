"""Attentions written out longhand, their operands, and what they should give."""

import math

import numpy as np

from tests.harness import cpu_session, parse, random, run_on_device
from tests.kernels.inspection import A100, kernels_for
from tests.kernels.whole import as_one_node

TYPES = {"float": np.float32, "float16": np.float16}
LOWEST = np.finfo(np.float32).min
SOFTMAX = "p = Softmax(s)"
MASKED = "m = Add(s, mask)  p = Softmax(m)"
NAN_GUARD = "m = Add(s, mask)  w = Softmax(m)  bad = IsNaN(w)  p = Where(bad, zero, w)"
CAUSAL = """
    first = Sub(keys, queries)  rows = Range(first, keys, one)  columns = Range(none, keys, one)
    tall = Unsqueeze(rows, last)  seen = LessOrEqual(columns, tall)"""
FILLED = CAUSAL + "  m = Where(seen, s, lost)  p = Softmax(m)"
ADDED = (
    CAUSAL
    + """
    real = Equal(mask, zero)  both = And(seen, real)  bias = Where(both, zero, lowest)
    m = Add(s, bias)  p = Softmax(m)"""
)


def longhand(weights=SOFTMAX, dtype="float", size=32, value_size=None, heads="H", shared="H", mask="B,1,S,T"):
    """`weights` makes `p` from the product `s`."""
    value_size = value_size or size
    text = f"""g ({dtype}[B,{heads},S,{size}] q, {dtype}[B,{shared},T,{size}] k, {dtype}[B,{shared},T,{value_size}] v
        {f", {dtype}[{mask}] mask" if "mask" in weights else ""}) => ({dtype}[B,{heads},S,{value_size}] y)
        <int64 none = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64[1] last = {{-1}}> {{
        q_shape = Shape(q)  queries = Gather(q_shape, two)  k_shape = Shape(k)  keys = Gather(k_shape, two)
        kt = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, kt)  {weights}  y = MatMul(p, v) }}"""
    numbers = {"zero": 0, "lost": -np.inf, "lowest": np.finfo(TYPES[dtype]).min, "cap": 2}
    return parse(text, **{name: np.array(number, TYPES[dtype]) for name, number in numbers.items()})


def operands(queries, keys, size=32, value_size=None, dtype="float", batch=1, heads=2, shared=None):
    """Values that are exact in every type, so that only the weights are rounded."""
    shapes = {"q": (heads, queries, size), "k": (shared or heads, keys, size)}
    shapes["v"] = (shared or heads, keys, value_size or size)
    feed = {name: np.round(random(batch, *shape, seed=ord(name)) * 4) / 4 for name, shape in shapes.items()}
    feed["q"] /= 2 ** round(math.log2(size) / 2)
    return {name: array.astype(TYPES[dtype]) for name, array in feed.items()}


def in_float64(feed, bias=0):
    q, k, v = (feed[name].astype(np.float64) for name in "qkv")
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) + bias
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(-1, keepdims=True) @ v


def run(model, *feeds, precision="tf32"):
    return [outputs[0] for outputs in run_on_device(as_one_node(model, precision), *feeds)]


def kernels(model, feed, precision="tf32", gpu=A100):
    return kernels_for(as_one_node(model, precision), *(feed[x.name].shape for x in model.graph.input), gpu=gpu)


def names(model, feed, **options):
    return [kernel.name for kernel in kernels(model, feed, **options)]


def assert_near(found, expected, tolerance=1.5e-3):
    """A weight is rounded to 11 bits, and values reach 3 or so."""
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def assert_as_original(model, *feeds, launches=1):
    original = cpu_session(model)
    for feed, found in zip(feeds, run_on_device(as_one_node(model, "tf32"), *feeds), strict=True):
        for ours, theirs in zip(found, original.run(None, feed), strict=True):
            assert_near(ours, theirs, 4e-3)
        used = names(model, feed)
        assert (sum("attention" in name for name in used), len(used)) == (1, launches), used


def masked_rows(keys):
    """Rows that are hidden throughout, or up to the last key, or that hold a NaN or an infinity."""
    feed = operands(9, keys)
    mask = feed["mask"] = random(1, 1, 9, keys)
    mask[..., 0, :], mask[..., 1, :], mask[..., 2, :-1], mask[..., 3, :-1] = LOWEST, -np.inf, -np.inf, LOWEST
    mask[..., 4, 1], mask[..., 5, -2] = np.nan, np.inf
    mask[..., 6, :], mask[..., 6, 3] = -np.inf, LOWEST
    return feed
