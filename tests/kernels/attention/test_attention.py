import dataclasses
import itertools
import math

import numpy as np
import pytest

from hexopt import sim
from hexopt.kernels import Gpu
from hexopt.kernels.attention import tiling as tilings
from models.synthetic import TINY
from tests.harness import optimized, parse, random
from tests.kernels.attention.cases import (
    ADDED,
    CAUSAL,
    FILLED,
    MASKED,
    NAN_GUARD,
    assert_as_original,
    assert_near,
    in_float64,
    kernels,
    longhand,
    masked_rows,
    names,
    operands,
    run,
)
from tests.kernels.inspection import kernels_for, machine_code
from tests.kernels.whole import as_one_node


@pytest.mark.device
@pytest.mark.parametrize(
    ("tiling", "dtype"), list(zip(tilings.TILINGS, itertools.cycle(["float16", "float", "float", "float16"]))), ids=str
)
def test_every_tiling_on_awkward_sizes(monkeypatch, tiling, dtype):
    monkeypatch.setattr(tilings, "TILINGS", (tiling,))
    sizes = [(2, 3), (tiling.rows + 1, tiling.keys + 1), (tiling.rows - 1, tiling.keys), (7, 211)]
    feeds = [operands(*size, dtype=dtype) for size in sizes]
    model, before = longhand(dtype=dtype), sim.counters()
    for feed, found in zip(feeds, run(model, *feeds), strict=True):
        assert_near(found, in_float64(feed))
    assert (sim.counters() - before).bank_conflicts == 0
    assert names(model, feeds[0]) == [f"attention_{tiling.rows}x{tiling.keys}"]


@pytest.mark.device
@pytest.mark.parametrize(("dtype", "size", "value_size"), [("float", 256, 256), ("float16", 80, 41), ("float", 5, 3)])
def test_head_sizes(dtype, size, value_size):
    model, feed = longhand(dtype=dtype, size=size, value_size=value_size), operands(19, 67, size, value_size, dtype)
    before = sim.counters()
    assert_near(*run(model, feed), in_float64(feed))
    assert (sim.counters() - before).bank_conflicts == 0
    (kernel,) = kernels(model, feed, gpu=Gpu(shared_bytes=99 << 10))
    assert kernel.name.startswith("attention")
    assert kernel.shared_bytes <= 99 << 10


@pytest.mark.device
def test_a_scale_and_peaks_that_grow_past_what_one_fma_serves():
    """The products are exact, and each step of the keys raises the peak: from below 1 to over a million."""
    model = longhand("m = Div(s, cap)  p = Softmax(m)", "float16")
    feeds = [operands(20, 200, dtype="float16") for _ in range(3)]
    for feed, (queries, keys) in zip(feeds, [(1, 1), (16, 4), (1024, 1024)], strict=True):
        feed["q"] *= queries
        feed["k"] *= np.float16(keys) ** (np.arange(200, dtype=np.float16)[:, None] // 64 // 2)
    for feed, found in zip(feeds, run(model, *feeds), strict=True):
        assert_near(found, in_float64(feed | {"q": feed["q"] / 2}), 3e-3)


@pytest.mark.device
def test_lengths_of_one_and_zero():
    model = longhand()
    assert_as_original(model, operands(1, 9), operands(9, 1), operands(1, 1, heads=1))
    feeds = [operands(0, 5), operands(5, 0), operands(3, 5, batch=0)]
    for feed, found in zip(feeds, run(model, *feeds), strict=True):
        np.testing.assert_array_equal(found, np.zeros_like(feed["q"]))


def with_fixed_keys(model, keys):
    for value, axis in zip(model.graph.input[1:], (2, 2, 3), strict=True):
        value.type.tensor_type.shape.dim[axis].dim_value = keys
    return model


@pytest.mark.device
@pytest.mark.parametrize(("weights", "keys", "steps"), [(MASKED, 67, 2), (NAN_GUARD, 256, 4), (MASKED, 257, 1)])
def test_a_few_fixed_steps_of_keys_are_written_out(weights, keys, steps):
    model, feed = with_fixed_keys(longhand(weights), keys), masked_rows(keys)
    assert_as_original(model, feed)
    assert f", {steps}> attention{{" in kernels(model, feed)[0].source


@pytest.mark.parametrize(("size", "steps"), [(64, 4), (256, 1)])
def test_steps_that_are_written_out_do_not_spill(size, steps):
    feed = operands(100, 250, size, dtype="float16", heads=16) | {"mask": np.zeros((1, 1, 100, 250))}
    (kernel,) = kernels(with_fixed_keys(longhand(MASKED, "float16", size), 250), feed)
    assert f", {steps}> attention{{" in kernel.source
    assert "HMMA" in machine_code(kernel, "sm_90")


@pytest.mark.device
@pytest.mark.parametrize("weights", [MASKED, NAN_GUARD], ids=["plain", "guarded"])
@pytest.mark.parametrize(("keys", "launches"), [(67, 1), (521, 2)])
def test_fully_masked_rows_and_nan_are_as_in_the_original(weights, keys, launches):
    feed = masked_rows(keys)
    poisoned = feed | {"v": feed["v"].copy()}
    poisoned["v"][0, 0, 5, 7] = np.nan
    assert_as_original(longhand(weights), feed, poisoned, launches=launches)


def operator(attributes="", more="", inputs="", outputs="", results="", dtype="float", batch="B", queries="S"):
    wide, narrow = f"{dtype}[{batch},6,{queries},32]", f"{dtype}[{batch},2,T,32]"
    return parse(f"""g ({wide} q, {narrow} k, {narrow} v {more})
        => ({wide} y {outputs}) {{ y {results} = Attention{attributes}(q, k, v {inputs}) }}""")


@pytest.mark.device
@pytest.mark.parametrize(("keys", "launches"), [(70, 1), (600, 2)])
def test_the_operator_gives_zeros_for_a_void_row(keys, launches):
    feed = operands(5, keys, heads=6, shared=2) | {"mask": random(5, keys, dtype=bool)}
    feed["mask"][2], feed["mask"][3, :-1] = False, False
    assert_as_original(operator("<softcap=2.0>", ", bool[S,T] mask", ", mask"), feed, launches=launches)


@pytest.mark.device
def test_the_operator_reads_a_cache_while_it_extends_it():
    past = ", float[B,2,P,32] past_k, float[B,2,P,32] past_v"
    present = ", float[B,2,N,32] all_k, float[B,2,N,32] all_v"
    model = operator("<is_causal=1>", past, ", , past_k, past_v", present, ", all_k, all_v")
    cache = {"past_k": random(2, 2, 75, 32), "past_v": random(2, 2, 75, 32, seed=1)}
    assert_as_original(model, *(operands(n, n, batch=2, heads=6, shared=2) | cache for n in (1, 30)))


def test_heads_that_share_keys_share_a_block():
    (kernel,) = kernels(operator(batch=1, queries=1), operands(1, 300, heads=6, shared=2))
    assert kernel.blocks == 2 * 2  # each head of values has two strips
    assert kernel.source.count("Fetch::copies>(") == 3


@pytest.mark.device
@pytest.mark.parametrize(("keys", "values", "batch"), [(1, 1, 1), (1, 1, 2), (1, 3, 1), (3, 1, 1)])
def test_keys_or_values_that_are_broadcast_over_heads(keys, values, batch):
    model = parse(f"""g (float[B,3,S,32] q, float[B,{keys},T,32] k, float[B,{values},T,32] v) => (float[B,3,S,32] y) {{
        kt = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, kt)  p = Softmax(s)  y = MatMul(p, v) }}""")
    feed = operands(7, 21, batch=batch, heads=3)
    assert_as_original(model, feed | {"k": feed["k"][:, :keys].copy(), "v": feed["v"][:, :values].copy()})


@pytest.mark.device
def test_many_keys_are_split_over_blocks_by_one_kernel_for_all_lengths():
    model, feeds = operator(dtype="float16"), [operands(1, n, dtype="float16", heads=6, shared=2) for n in (513, 2053)]
    for feed, found in zip(feeds, run(model, *feeds), strict=True):
        assert_near(found, in_float64(feed | {"q": feed["q"].astype(np.float64) / math.sqrt(32)}), 3e-4)
    short, long = (kernels(model, feed) for feed in feeds)
    assert [kernel.name for kernel in short] == ["attention_16x64_split", "map"]
    assert [kernel.source for kernel in short] == [kernel.source for kernel in long]
    assert len(kernels(model, operands(1, 512, heads=6, shared=2))) == 1
    assert len(kernels_for(as_one_node(model, "tf32"), (64, 6, 1, 32), *[(64, 2, 4096, 32)] * 2)) == 1


def instructions(model, feed):
    before = sim.counters()
    assert_as_original(model, feed)
    return (sim.counters() - before).instructions


@pytest.mark.parametrize("weights", [FILLED, ADDED], ids=["filled", "added"])
def test_causal_masks_skip_hidden_keys_unless_those_count(monkeypatch, weights):
    monkeypatch.setenv("HEXOPT_DEVICE", "sim")
    monkeypatch.setattr(tilings, "TILINGS", (tilings.Tiling(64, 32),))
    model, feed = longhand(weights, mask="B,1,1,T"), operands(250, 257, heads=1)
    feed |= {"mask": np.zeros((1, 1, 1, 257), np.float32)} if weights is ADDED else {}

    def changed(name, index, value):
        array = feed[name].copy()
        array[index] = value
        return feed | {name: array}

    skipping = instructions(model, feed)
    assert skipping < 0.8 * instructions(model, changed("v", (0, 0, -1, 3), np.nan))
    if weights is ADDED:
        assert instructions(model, changed("mask", np.s_[..., :20], 1)) > skipping  # the first rows see only padding
        assert instructions(model, changed("k", (0, 0, -1, 3), np.nan)) > skipping
        assert instructions(model, changed("q", (0, 0, 0, 3), 2.0**20)) > skipping


def is_skipping(weights):
    shapes = [(8, 8, 500, 32)] * 3 + [(8, 1, 1, 500)] * ("mask" in weights)
    (kernel,) = kernels_for(as_one_node(longhand(weights, mask="B,1,1,T"), "tf32"), *shapes)
    return "NoHorizon{}" not in kernel.source


@pytest.mark.parametrize(
    ("causal", "part", "changed"),
    [
        (FILLED, "Where(seen, s, lost)", "Where(seen, lost, s)"),
        (FILLED, "Where(seen, s, lost)", "Where(seen, s, cap)"),
        (FILLED, "LessOrEqual(columns, tall)", "GreaterOrEqual(columns, tall)"),
        (ADDED, "And(", "Or("),
        (
            CAUSAL
            + "  b = Where(seen, zero, lost)  h = Cast<to=16>(b)  f = Cast<to=1>(h)  m = Add(s, f)  p = Softmax(m)",
            "Add(",
            "Mul(",
        ),
        (CAUSAL + "  late = Greater(columns, tall)  m = Where(late, lowest, s)  p = Softmax(m)", "lowest", "mask"),
    ],
    ids=["inverted", "mild", "backward", "either", "multiplied", "unknown"],
)
def test_masks_that_only_look_causal_skip_nothing(causal, part, changed):
    assert is_skipping(causal)
    assert not is_skipping(causal.replace(part, changed))


LAYER = """g (float[B,S,192] x, float[S,32] cos, float[S,32] sin, float[2,1,1] gate, float[B,S,64] skip)
    => (float[B,S,64] y, float[B,S,64] z)
    <int64[4] heads = {0,0,2,32}, int64[3] joined = {0,0,64}, float scale = {0.4}> {
    q0, k0, v0 = Split<axis=2, num_outputs=3>(x)
    q1 = Reshape(q0, heads)  q2 = Transpose<perm=[0,2,1,3]>(q1)
    low, high = Split<axis=3, num_outputs=2>(q2)  minus = Neg(high)  turned = Concat<axis=3>(minus, low)
    a = Mul(q2, cos)  b = Mul(turned, sin)  q3 = Add(a, b)  q = Mul(q3, scale)
    k1 = Reshape(k0, heads)  k2 = Transpose<perm=[0,2,3,1]>(k1)  k = Mul(k2, scale)
    v1 = Reshape(v0, heads)  v = Transpose<perm=[0,2,1,3]>(v1)
    s = MatMul(q, k)  w = Softmax(s)  p = Mul(gate, w)  o = MatMul(p, v)
    t = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(t, joined)  z = Add(y, skip) }"""


@pytest.mark.device
def test_rotary_queries_views_a_head_mask_and_two_outputs_share_the_kernel():
    feed = {"x": random(2, 19, 192), "cos": np.cos(random(19, 32)), "sin": np.sin(random(19, 32))}
    feed |= {"gate": np.float32([0.5, -1]).reshape(2, 1, 1), "skip": random(2, 19, 64)}
    assert_as_original(parse(LAYER), feed)
    hooks = ("Fetch::chunks>(queries)", "Fetch::copies>(keys)", "Fetch::copies>(values)")
    source = kernels(parse(LAYER), feed)[0].source
    assert all(hook in source for hook in hooks)


@pytest.mark.device
@pytest.mark.parametrize(("dtype", "queries", "keys"), [("float", 24, 72), ("float16", 8, 67)])
def test_transposed_operands_and_scores(dtype, queries, keys):
    model = parse(f"""g ({dtype}[32,S] q, {dtype}[32,T] k, {dtype}[32,T] v) => ({dtype}[S,32] y) {{
        st = Gemm<transA=1>(k, q)  s = Transpose(st)  p = Softmax(s)  y = Gemm<transB=1>(p, v) }}""")
    feed = operands(queries, keys, dtype=dtype, heads=1)
    assert_as_original(model, {name: array[0, 0].T.copy() for name, array in feed.items()})


@pytest.mark.device
def test_bfloat16_with_the_softmax_in_float32():
    model = parse("""g (float[B,H,S,32] q, float[B,H,T,32] k, float[B,H,T,32] v) => (float[B,H,S,32] y) {
        a = Cast<to=16>(q)  b = Cast<to=16>(k)  c = Cast<to=16>(v)  bt = Transpose<perm=[0,1,3,2]>(b)
        s = MatMul(a, bt)  wide = Cast<to=1>(s)  w = Softmax(wide)  p = Cast<to=16>(w)
        o = MatMul(p, c)  y = Cast<to=1>(o) }""")
    feed = operands(17, 83)
    assert_near(*run(model, feed, precision="fp32"), in_float64(feed), 8e-3)
    assert names(model, feed, precision="fp32") == ["attention_16x64"]


@pytest.mark.device
def test_a_norm_on_the_queries_is_computed_first():
    model = parse("""g (float[B,H,S,32] q, float[B,H,T,32] k, float[B,H,T,32] v, float[32] gain)
        => (float[B,H,S,32] y) { n = RMSNormalization(q, gain)  y = Attention(n, k, v) }""")
    assert_as_original(model, operands(5, 9) | {"gain": random(32)}, launches=2)


@pytest.mark.parametrize(
    "weights",
    [
        "p = Softmax<axis=2>(s)",
        "w = Softmax(s)  p = Mul(w, w)",
        "w = Softmax(s)  p = Transpose<perm=[0,1,3,2]>(w)",
        "w = Softmax(s)  bad = IsNaN(w)  p = Where(bad, cap, w)",
        "w = Softmax(s)  bad = Less(s, zero)  p = Where(bad, zero, w)",
        "m = ReduceMax(s, last)  d = Sub(s, m)  e = Exp(d)  f = Sqrt(e)  t = ReduceSum(f, last)  p = Div(e, t)",
        "m = ReduceMean(s, last)  d = Sub(s, m)  e = Exp(d)  t = ReduceSum(e, last)  p = Div(e, t)",
    ],
    ids=["over queries", "squared", "transposed", "other guard", "other test", "other total", "other peak"],
)
def test_near_misses_keep_their_scores(weights):
    assert not any("attention" in name for name in names(longhand(weights), operands(12, 12)))


def test_heads_over_256_are_declined():
    assert not any("attention" in name for name in names(longhand(size=264), operands(40, 40, 264)))


@pytest.mark.parametrize(("dtype", "size", "architecture"), [("float16", 64, "sm_80"), ("float16", 256, "sm_90")])
def test_machine_code_uses_tensor_cores_and_does_not_spill(dtype, size, architecture):
    model = as_one_node(longhand(NAN_GUARD, dtype, size), "tf32")
    (kernel,) = kernels_for(model, *[(8, 8, 1000, size)] * 3, (8, 1, 1000, 1000))
    code = machine_code(kernel, architecture)
    assert "HMMA" in code
    assert "LDGSTS" in code


@pytest.mark.device
@pytest.mark.parametrize(("queries", "keys", "size", "gpu_is_full"), [(3, 521, 32, False), (131, 67, 16, True)])
def test_strict_float32_stays_off_the_tensor_cores(monkeypatch, queries, keys, size, gpu_is_full):
    monkeypatch.setattr(tilings, "TILINGS", tilings.TILINGS[: 2 if gpu_is_full else None])
    model, before = longhand(size=size), sim.counters()
    feed = {name: random(*array.shape, seed=ord(name)) for name, array in operands(queries, keys, size).items()}
    assert_near(*run(model, feed, precision="fp32"), in_float64(feed), 1e-5)
    assert (sim.counters() - before).bank_conflicts == 0
    assert "Attention<StrictProducts" in kernels(model, feed, precision="fp32")[0].source


def test_fusion_gives_a_decoder_packed_heads_copied_keys_and_a_causal_skip():
    llama = dataclasses.replace(TINY["llama"], layers=1)
    result, feed = optimized(llama.build()), llama.inputs(1)
    cache = [array.shape for array in feed.values() if array.ndim == 4]
    shapes = [(64, 500), (64, cache[0][2] + 500), *((64, *shape[1:]) for shape in cache)]
    (kernel,) = (kernel for kernel in kernels_for(result, *shapes) if "attention" in kernel.name)
    assert "horizon<true>(first_hidden" in kernel.source
    assert "Fetch::copies>(keys)" in kernel.source
    assert f"quotient(row, {llama.heads // llama.cache_heads})" in kernel.source


@pytest.mark.device
@pytest.mark.parametrize(("queries", "launches"), [(256, 1), (257, 2)])
def test_costly_keys_are_stored_once_for_many_queries(queries, launches):
    model = parse("""g (float[1,2,S,32] q, float[1,2,T,32] x, float[1,2,T,32] v) => (float[1,2,S,32] y) {
        a = Tanh(x)  b = Mul(a, x)  k = Sub(b, a)  y = Attention(q, k, v) }""")
    feed = operands(queries, 9)
    assert_as_original(model, {"x": feed.pop("k"), **feed}, launches=launches)
