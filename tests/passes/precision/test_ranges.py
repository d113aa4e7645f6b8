"""What does not fit a half type: masks, epsilons, weights, and tensors that only sample inputs reveal."""

import numpy as np
import pytest

import hexopt
from hexopt.base.errors import UsageError
from hexopt.graph.save import to_proto
from tests.harness import cpu_session, parse, random
from tests.passes.precision.narrowing import both_targets, narrow, operand_types, weight, weight_types

LAYERS = "g (float[N,16] x) => (float[N,8] y) { h = MatMul(x, first)  r = Relu(h)  y = MatMul(r, second) }"
MASKS = np.array([[1] * 12, [1] * 5 + [0] * 7, [0] * 12], np.float32)


def layers(first=1.0, second=1.0):
    return parse(LAYERS, first=weight(16, 32, scale=first), second=weight(32, 8, scale=second))


@both_targets
@pytest.mark.parametrize("lowest", [np.finfo(np.float32).min, -1e9, -1e4])
@pytest.mark.parametrize(
    "masking",
    [
        "gone = Sub(one, mask)  bias = Mul(gone, lowest)  masked = Add(scores, bias)",
        "kept = Cast<to=9>(mask)  masked = Where(kept, scores, lowest)",
    ],
    ids=["added", "selected"],
)
def test_padded_and_empty_masks(masking, lowest, target):
    model = parse(
        f"""g (float[B,S,16] x, float[B,1,S] mask) => (float[B,S,16] y) {{
            q = MatMul(x, w)  k = Transpose<perm=[0,2,1]>(x)  scores = MatMul(q, k)  {masking}
            p = Softmax(masked)  y = MatMul(p, x)
        }}""",
        17,
        w=weight(16, 16, scale=0.25),
        one=np.float32(1),
        lowest=np.float32(lowest),
    )
    feed = {"x": random(3, 12, 16), "mask": MASKS[:, None]}
    result = narrow(model, feed, target=target, on_device=target == "cuda" and lowest < -1e30)
    assert weight_types(result) == ["FLOAT16"]


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(("given", "lowest"), [(True, np.finfo(np.float32).min), (True, -1e4), (False, -1e3)])
def test_masked_scores_are_stored_wide(given, lowest, precision):
    """The model may take its mask ready made, so that no constant tells how large it is."""
    model = parse(
        f"""g (float[B,S,16] x, float[B,1,S] mask) => (float[B,S,S] p) {{
            k = Transpose<perm=[0,2,1]>(x)  q = MatMul(x, w)  scores = MatMul(q, k)
            bias = {"Identity(mask)" if given else "Mul(mask, lowest)"}  masked = Add(scores, bias)  p = Softmax(masked)
        }}""",
        17,
        w=weight(16, 16, scale=0.25),
        lowest=np.float32(lowest),
    )
    feed = {"x": random(3, 12, 16), "mask": (1 - MASKS[:, None]) * np.float32(lowest if given else 1)}
    assert weight_types(narrow(model, feed, precision=precision)) == [
        {"fp16": "FLOAT16", "bf16": "BFLOAT16"}[precision]
    ]


@pytest.mark.parametrize(("mask", "expected"), [("mask", "FLOAT"), ("bias", "FLOAT16")])
def test_attention_takes_a_mask_of_unknown_size_in_float32(mask, expected):
    model = parse(
        f"""g (float[3,12,16] x, float[3,1,12,12] mask) => (float[3,12,16] y) {{
            q = MatMul(x, w)  y = Attention<q_num_heads=2, kv_num_heads=2>(q, x, x, {mask})
        }}""",
        w=weight(16, 16),
        bias=random(12, 12),
    )
    feed = {"x": random(3, 12, 16), "mask": np.repeat((MASKS[:, None, None] - 1) * np.float32(1e9), 12, 2)}
    assert operand_types(narrow(model, feed, target="onnx"), "Attention") == [expected]


def test_what_a_logarithm_is_taken_of_stays_wide():
    """This is how LogSigmoid is exported. In float16 the sigmoid of -18 is 0."""
    text = "g (float[N,16] x) => (float[N,8] y) { h = MatMul(x, w)  p = Sigmoid(h)  y = Log(p) }"
    assert operand_types(narrow(parse(text, w=weight(16, 8)), target="onnx"), "Sigmoid") == ["FLOAT"]


def test_the_factor_of_a_gemm_counts_towards_its_range():
    text = """g (float[N,16] x, float[16,16] w) => (float[N,16] y) {
        h = Gemm<alpha=1e6>(x, w)  r = Relu(h)  y = Gemm<alpha=1e-6>(r, w)
    }"""
    narrow(parse(text))


@both_targets
@pytest.mark.parametrize(
    "norm",
    [
        "s = Mul(h, h)  m = ReduceMean<axes=[-1]>(s)  e = Add(m, tiny)  d = Sqrt(e)  n = Div(h, d)",
        "l = ReduceL2<axes=[-1]>(h)  d = Max(l, tiny)  n = Div(h, d)",
        "a = Abs(h)  e = Add(a, tiny)  n = Log(e)",
        "a = Abs(h)  d = Clip(a, tiny)  n = Div(h, d)",
    ],
    ids=["rms", "l2", "log", "clip"],
)
def test_an_epsilon_still_guards_a_row_of_zeros(norm, target):
    text = f"g (float[N,16] x) => (float[N,16] y) {{ h = MatMul(x, w)  {norm}  y = MatMul(n, w) }}"
    model = parse(text, 17, w=np.eye(16, dtype=np.float32)[::-1], tiny=np.float32(1e-12))
    x = random(3, 16) * np.array([[0], [1], [300]], np.float32)  # the last row's squares overflow
    assert weight_types(narrow(model, {"x": x}, target=target)) == ["FLOAT16"]


@both_targets
@pytest.mark.parametrize(("first", "second"), [(1e6, 1e-6), (1e-7, 1e7)])
def test_weights_out_of_range_stay_wide_and_are_named(first, second, target):
    result = narrow(layers(first, second), target=target)
    assert weight_types(result) == ["FLOAT", "FLOAT"]
    assert set(result.kept_wide) == {"first", "second"}
    assert any("kept in float32: first (up to" in note for note in result.notes)


def test_bf16_has_the_range_of_float32():
    result = narrow(layers(1e6, 1e-6), precision="bf16")
    assert (weight_types(result), result.kept_wide) == (["BFLOAT16"] * 2, {})


@both_targets
def test_samples_keep_what_would_overflow_wide(target):
    model, feed = layers(first=100), {"x": random(12, 16) * 1000}
    blind = hexopt.optimize(model, precision="fp16", target=target)
    assert any("--inputs" in note for note in blind.notes)
    if target == "cuda":  # the CPU provider computes most float16 operators in float32
        assert not np.isfinite(cpu_session(to_proto(blind.model)).run(None, feed)[0]).all()
    result = narrow(model, feed, target=target, inputs=[{"x": random(1, 16)}, feed], on_device=target == "cuda")
    assert {"h", "r"} <= set(result.kept_wide)
    assert result.kept_wide["h"] > 65504
    assert not any("--inputs" in note for note in result.notes)


@both_targets
def test_ordinary_samples_change_nothing(target):
    sampled = hexopt.optimize(layers(), precision="fp16", target=target, inputs={"x": random(4, 16)})
    assert to_proto(sampled.model) == to_proto(hexopt.optimize(layers(), precision="fp16", target=target).model)


@pytest.mark.parametrize(
    "flow",
    [
        """y = If(c) <then_branch = t () => (float[N,16] a) { h = MatMul(x, w)  a = Tanh(h) },
                      else_branch = e () => (float[N,16] b) { b = Neg(x) }>""",
        """y = Loop(three, c, x) <body = b (int64 i, bool go, float[N,16] s) => (bool on, float[N,16] next) {
               on = Identity(go)  h = MatMul(s, w)  next = Tanh(h) }>""",
        """y = Scan(x) <num_scan_inputs = 1, body = b (float[16] row) => (float[16] next) {
               h = MatMul(row, w)  next = Tanh(h) }>""",
    ],
    ids=["if", "loop", "scan"],
)
def test_samples_reach_into_subgraphs(flow):
    text = f"g (float[N,16] x, bool c) => (float[N,16] y) {{ {flow} }}"
    model = parse(text, w=np.eye(16, dtype=np.float32)[::-1] * 200, three=np.int64(3))
    feed = {"x": random(2, 16) * 1000, "c": np.array(True)}
    assert "h" in narrow(model, feed, target="onnx", inputs=feed).kept_wide


@pytest.mark.parametrize("x", [np.zeros((2, 16)), np.zeros((2, 15), np.float32)], ids=["type", "shape"])
def test_samples_that_do_not_fit_the_model(x):
    with pytest.raises(UsageError, match="'x'"):
        hexopt.optimize(layers(), precision="fp16", inputs={"x": x})


def test_a_weight_of_16_bit_levels_may_be_out_of_range():
    text = "g (float[N,16] x) => (float[N,8] y) { w = DequantizeLinear(levels, step)  y = MatMul(x, w) }"
    narrow(parse(text, levels=random(16, 8, dtype=np.int16) * np.int16(5000), step=np.float32(10)))


@pytest.mark.parametrize("taken", [[True], [True, False]])
def test_the_summary_tells_of_a_branch_that_no_sample_takes(taken):
    text = """g (float[2,16] x, bool which) => (float[2,16] y) {
        y = If(which) <
            then_branch = a () => (float[2,16] t) { t = Relu(x) },
            else_branch = b () => (float[2,16] e) { h = MatMul(x, w)  e = Relu(h) }>
    }"""
    samples = [{"x": random(2, 16), "which": np.array(each)} for each in taken]
    notes = hexopt.optimize(parse(text, w=weight(16, 16)), precision="fp16", inputs=samples).notes
    assert any("no sample runs the subgraph that computes h" in note for note in notes) == (False not in taken)
